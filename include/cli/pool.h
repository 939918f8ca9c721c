/* What the `pool` commands share. */
#pragma once

#include "cli/shift.h"
#include "decode/object_table.h"
#include "pool/pool_drain.h"

/* The `traits` of a flag whose `field` is in the spec of a NodePoolDrain. */
enum spec_value_type {
    SPEC_BOOL,
    SPEC_STEPS,
    SPEC_BATCH,
    SPEC_SECONDS,
    SPEC_TIMEOUT,
    SPEC_PERCENT,
    SPEC_NODE_COUNT,
};

#define SPEC_FLAG(flag_name, spec_field, value_type, placeholder, default_text, flag_help)         \
    {.name = flag_name,                                                                            \
     .type = (value_type) == SPEC_BOOL ? FLAG_BOOL : FLAG_STRING,                                  \
     .offset = NO_EFFECT,                                                                          \
     .operand = placeholder,                                                                       \
     .help = flag_help,                                                                            \
     .default_value = default_text,                                                                \
     .field = spec_field,                                                                          \
     .traits = value_type}
/* The defaults are those of deploy/crd.yaml. `DEFAULT` is a macro that keeps or drops one. */
#define SPEC_FLAGS(DEFAULT)                                                                        \
    SPEC_FLAG("steps", "steps", SPEC_STEPS, "A,B", DEFAULT("10,50,100"),                           \
              "the percentages of new connections to move"),                                       \
        SPEC_FLAG("batch", "batchSize", SPEC_BATCH, "COUNT|PERCENT%", DEFAULT("1"),                \
                  "the nodes in a batch"),                                                         \
        SPEC_FLAG("step-soak", "stepSoakSeconds", SPEC_SECONDS, "TIME", DEFAULT("1m"),             \
                  "the wait after each step"),                                                     \
        SPEC_FLAG("batch-soak", "batchSoakSeconds", SPEC_SECONDS, "TIME", DEFAULT("30s"),          \
                  "the wait after each batch"),                                                    \
        SPEC_FLAG("soak", "soakSeconds", SPEC_SECONDS, "TIME", DEFAULT("5m"),                      \
                  "the wait after all batches"),                                                   \
        SPEC_FLAG("eviction-timeout", "evictionTimeoutSeconds", SPEC_TIMEOUT, "TIME",              \
                  DEFAULT("10m"), "pause after this long without progress"),                       \
        SPEC_FLAG("connection-timeout", "connectionTimeoutSeconds", SPEC_SECONDS, "TIME",          \
                  DEFAULT("1m"), "the longest wait for connections before an eviction"),           \
        SPEC_FLAG("drain-idle", "drainIdleSeconds", SPEC_SECONDS, "TIME", DEFAULT("1s"),           \
                  "reset a connection once it is idle this long"),                                 \
        SPEC_FLAG("rebalance", "rebalanceSeconds", SPEC_SECONDS, "TIME", DEFAULT("1m"),            \
                  "move connections back over this if traffic returns"),                           \
        SPEC_FLAG("failed-connects", "failedConnectsPercent", SPEC_PERCENT, "PERCENT",             \
                  DEFAULT("1"), "the tolerated rise of failed connects, in points"),               \
        SPEC_FLAG("max-unconfirmed", "maxUnconfirmedNodes", SPEC_NODE_COUNT, "COUNT", nullptr,     \
                  "Ready nodes that need not confirm the shifts"),                                 \
        SPEC_FLAG("surge", "surge", SPEC_BOOL, nullptr, nullptr,                                   \
                  "add a replica to a Deployment that cannot lose one"),                           \
        SPEC_FLAG("evict-single-replicas", "evictSingleReplicas", SPEC_BOOL, nullptr, nullptr,     \
                  "evict a workload's only Pod even if it is an endpoint"),                        \
        SPEC_FLAG("evict-unmanaged-pods", "evictUnmanagedPods", SPEC_BOOL, nullptr, nullptr,       \
                  "evict Pods without a controller"),                                              \
        SPEC_FLAG("delete-emptydir-data", "deleteEmptyDirData", SPEC_BOOL, nullptr, nullptr,       \
                  "evict Pods with emptyDir volumes")
#define WITH_DEFAULT(text) text
#define WITHOUT_DEFAULT(text) nullptr
#define POOL_SELECTOR_FLAG(flag_help)                                                              \
    {.name = "selector",                                                                           \
     .type = FLAG_STRING,                                                                          \
     .offset = SHIFT_AT(selector),                                                                 \
     .operand = "LABELS",                                                                          \
     .help = flag_help,                                                                            \
     .letter = 'l'}

struct pool_session {
    struct shift_session base;
    json_object *spec;          /* the fields that the flags set, as a merge patch */
    const char *selector;       /* trimmed, or NULL */
    struct object_table drains; /* of struct pool_drain */
};

#define POOL_FAIL(session, status, ...) SHIFT_FAIL(&(session)->base, status, __VA_ARGS__)

typedef int pool_step(struct pool_session *session);

/* pool_flags.c */

/* Fills the session's `spec` and `selector`. */
int pool_parse_flags(struct pool_session *session);
/* The NodePoolDrain that the flags describe. */
json_object *pool_build_object(const struct pool_session *session, const char *name);

/* pool_session.c */

/* Checks the command line with `check`, reads the ZoneShifts and drains, then calls `action`. */
int pool_session_run(const struct arguments *arguments, pool_step *check, pool_step *action);
/* Reads the ZoneShifts and the drains again, which invalidates pointers to them. */
int pool_session_refresh(struct pool_session *session);
/* Sends a change to the drain `name`, or to their collection for NULL. The result replaces the
 * session's copy. */
int pool_session_write(struct pool_session *session, const char *method, const char *name,
                       json_object *body, const struct pool_drain **stored);
/* One of the ZoneShifts of a drain, or NULL if there is none or someone else has created it. */
const struct shift *pool_session_find_shift(const struct pool_session *session, const char *name);
/* The drain that the operand or --selector names. Otherwise the one that runs, or if none does the
 * newest. With `is_strict`, it fails if several are unfinished. */
int pool_session_select_drain(struct pool_session *session, bool is_strict,
                              const struct pool_drain **selected);
int pool_check_drain_reference(struct pool_session *session);

/* Whether it has neither finished nor been cancelled. It may be pending or paused. */
static inline bool drain_is_active(const struct pool_drain *drain) {
    return !pool_phase_is_final(drain->status.phase) && !pool_drain_is_cancelled(drain);
}

static inline bool drain_has_current_status(const struct pool_drain *drain) {
    return drain->status.observed_generation == drain->generation;
}

/* pool_report.c */

json_object *pool_describe_drain(struct pool_session *session, const struct pool_drain *drain);
/* Sets "controllerRunning", unless that is unknown. */
void pool_add_controller_presence(struct pool_session *session, json_object *description);
/* What to do about the drain's blocker, or NULL if it only takes time. */
char *pool_build_advice(const struct pool_drain *drain);
/* Logs "no controller is running; without one, CONSEQUENCE", unless one runs. */
void pool_warn_of_missing_controller(struct pool_session *session, const char *consequence);

/* pool_target.c */

int pool_check_selector(struct pool_session *session);
/* The sorted names of the Nodes that the selector matches. Fails if there are none. */
int pool_list_nodes(struct pool_session *session, string_vector *names);
/* Fails unless the session's Nodes have a schedulable one besides `names`. */
int pool_check_remaining_nodes(struct pool_session *session, const string_vector *names);
/* The name for a new drain. Fails if --name is in use, or a drain of the pool is unfinished. */
int pool_choose_name(struct pool_session *session, char **name);

/* pool_plan.c */

/* Fails if the selector matches no Node, or leaves no schedulable one. */
int pool_plan_make(struct pool_session *session, json_object **plan);

/* pool_plan_output.c */

/* A list in a plan. Each of its entries has a "name", and says whether it is "accepted". */
struct finding_type {
    const char *list, *heading;
    const char *remedy;  /* NULL if its entries are always accepted */
    bool prevents_start; /* `pool drain` refuses an entry that is not accepted */
};

constexpr size_t POOL_FINDING_TYPE_COUNT = 14;
extern const struct finding_type pool_finding_types[POOL_FINDING_TYPE_COUNT];

bool pool_plan_prevents_start(json_object *plan);
void pool_plan_print(json_object *plan);
void pool_plan_print_summary(json_object *plan);
