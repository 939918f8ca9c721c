/* What the `shift` commands share. The `pool` commands build on their session. */
#pragma once

#include "cli/commands.h"
#include "cli/output.h"
#include "config/config.h"
#include "kube/listing.h"
#include "routing/shifts.h"
#include "workloads/workloads.h"

/* After either of these the shift is still stored. */
enum shift_exit_status {
    EXIT_INCOMPLETE = 4, /* it lacks a requested effect, and waiting would not change that */
    EXIT_WAIT_TIMEOUT = 5,
};

/* Each command's flags fill some of these. */
struct shift_options {
    char *kubeconfig, *context, *output, *runtime_directory;
    char *nodes, *selector;
    usec duration, drain, drain_idle, rebalance, return_window, timeout;
    int64_t min_remaining;
    struct shift_amount amount;
    char *comment, *type;
    bool force, all, local, cordon, wait, watch;
};

#define SHIFT_AT(member) offsetof(struct shift_options, member)
#define CONNECTION_FLAGS                                                                           \
    {.name = "kubeconfig",                                                                         \
     .type = FLAG_STRING,                                                                          \
     .offset = SHIFT_AT(kubeconfig),                                                               \
     .operand = "FILE",                                                                            \
     .help = "overrides $KUBECONFIG or ~/.kube/config"},                                           \
        {.name = "context",                                                                        \
         .type = FLAG_STRING,                                                                      \
         .offset = SHIFT_AT(context),                                                              \
         .operand = "NAME",                                                                        \
         .help = "overrides the current context"},                                                 \
        OUTPUT_FLAG(struct shift_options)
#define LOCAL_FLAGS                                                                                \
    {.name = "local",                                                                              \
     .type = FLAG_BOOL,                                                                            \
     .offset = SHIFT_AT(local),                                                                    \
     .help = "on this node alone, without the API server"},                                        \
    {                                                                                              \
        .name = "runtime-dir", .type = FLAG_STRING, .offset = SHIFT_AT(runtime_directory),         \
        .operand = "DIR", .help = "the agent's runtime directory, for --local",                    \
        .default_value = DEFAULT_RUNTIME_DIRECTORY                                                 \
    }
/* shift_parse_durations() stores these. */
#define DURATION_FLAG(flag_name, flag_help)                                                        \
    {.name = flag_name,                                                                            \
     .type = FLAG_STRING,                                                                          \
     .offset = NO_EFFECT,                                                                          \
     .operand = "TIME",                                                                            \
     .help = flag_help}
#define DRAIN_FLAGS                                                                                \
    DURATION_FLAG("drain", "reset established connections after this, or never"),                  \
        DURATION_FLAG("drain-idle", "reset a connection once it is idle this long, or never"),     \
        DURATION_FLAG("rebalance", "move connections back over this after the shift, or never")
/* shift_parse_amount() stores these. */
#define AMOUNT_FLAGS                                                                               \
    {.name = "percent",                                                                            \
     .type = FLAG_STRING,                                                                          \
     .offset = NO_EFFECT,                                                                          \
     .operand = "PERCENT",                                                                         \
     .help = "move this percentage of the target's new connections; 100 is a full shift"},         \
        {.name = "max-share",                                                                      \
         .type = FLAG_STRING,                                                                      \
         .offset = NO_EFFECT,                                                                      \
         .operand = "PERCENT",                                                                     \
         .help = "leave the target at most this percentage of each port's new connections"}
#define MIN_REMAINING_FLAG                                                                         \
    {.name = "min-remaining",                                                                      \
     .type = FLAG_INTEGER,                                                                         \
     .offset = SHIFT_AT(min_remaining),                                                            \
     .operand = "PERCENT",                                                                         \
     .help = "exempt a Service port that would keep fewer of its endpoints",                       \
     .maximum = 100}
#define WAIT_FLAGS                                                                                 \
    {.name = "wait",                                                                               \
     .type = FLAG_BOOL,                                                                            \
     .offset = SHIFT_AT(wait),                                                                     \
     .help = "wait until the shift is applied, and drained if it drains"},                         \
        DURATION_FLAG("timeout", "the limit of --wait (default 5m plus the drain)")

enum controller_presence {
    PRESENCE_UNKNOWN, /* the Lease cannot be listed, or --local was given */
    PRESENCE_RUNNING,
    PRESENCE_LAPSED, /* the Lease has just become free, so a standby may still acquire it */
    PRESENCE_ABSENT,
};

struct shift_session {
    const struct arguments *arguments;
    struct shift_options options;
    const char *operand; /* a zone or a shift's name, or NULL */
    bool json;
    struct api api;
    bool connected;
    unsigned listed_kinds;   /* KIND_BIT() of each kind that has been listed without a query */
    struct cluster *cluster; /* holds the ZoneShifts once connected */
    shift_set active_shifts;
    usec now; /* the API server's time when the ZoneShifts were read */
    bool has_read_lease;
    enum controller_presence controller_presence;
    json_object *controller_lease;
    struct error error;
};

/* A step fills the session's error and returns an exit status. */
typedef int shift_step(struct shift_session *session);

/* Stores the flags. `session` must be closed after a failure too. */
int shift_session_open(struct shift_session *session, const struct arguments *arguments);
/* Also reads the ZoneShifts. */
int shift_session_connect(struct shift_session *session);
/* Logs the session's error unless `status` is EXIT_SUCCESS, and returns `status`. */
int shift_session_close(struct shift_session *session, int status);
/* Checks the command line with `check`, reads the ZoneShifts, then calls `action`. */
int shift_session_run(const struct arguments *arguments, shift_step *check, shift_step *action);
int shift_session_list(struct shift_session *session, unsigned kind_mask, const char *query);
/* Recomputes the active shifts from the cluster. */
void shift_session_select_active(struct shift_session *session);
/* Reads the ZoneShifts again, which invalidates pointers to them and the cached Lease. */
int shift_session_refresh(struct shift_session *session);
/* Puts a ZoneShift into the session's copy of the cluster. */
int shift_session_add(struct shift_session *session, json_object *object,
                      const struct shift **shift);
/* Runs the event loop for `duration`. */
void shift_session_sleep(usec duration);
/* Sends a change to the ZoneShift `name`, or to their collection for NULL. */
int shift_session_write(struct shift_session *session, const char *method, const char *name,
                        json_object *body, json_object **reply);

#define SHIFT_FAIL(session, status, ...) (error_set(&(session)->error, __VA_ARGS__), (status))

static inline bool shift_has_flag(const struct shift_session *session, const char *name) {
    return arguments_get_value(session->arguments, name) != nullptr;
}

static inline int64_t round_up_to_seconds(usec time) {
    return (time + SECOND - 1) / SECOND;
}

/* The name of the NodePoolDrain for which the controller has created `shift`, or NULL. */
static inline const char *shift_get_pool_drain_name(const struct shift *shift) {
    const char *separator = strchr(shift->object.key, '-');
    return separator && strings_equal(shift->source, POOL_DRAIN_SOURCE) ? separator + 1 : nullptr;
}

static inline bool shift_has_drain(const struct shift *shift) {
    return shift->drain != NEVER || shift->drain_idle != NEVER;
}

/* shift_durations.c */

/* Parses `text`, the value of the flag `name`. With `accepts_never`, "never" gives NEVER. */
int shift_parse_duration(struct shift_session *session, const char *name, const char *text,
                         bool accepts_never, usec *duration);
/* Stores the duration flags that were given in the session's options. */
int shift_parse_durations(struct shift_session *session);
int shift_check_duration(struct shift_session *session);
/* The API server's time plus --for, rounded up to a whole second, as Kubernetes keeps its times. */
usec shift_compute_expiry(const struct shift_session *session);
/* Sets the spec fields of the DRAIN_FLAGS that were given. In a merge patch, "never" removes one.
 */
void shift_set_drain_fields(const struct shift_session *session, json_object *object,
                            bool is_patch);
/* Fails with EXIT_INCOMPLETE if `stored` lacks a spec field of `sent`. */
int shift_check_stored_fields(struct shift_session *session, json_object *sent,
                              json_object *stored);

/* shift_amount.c. Its checks pass unless the command line asks for a partial shift. */

bool shift_has_amount_flag(const struct shift_session *session);
/* Parses "30" or "30%", from `minimum` to 100. */
int parse_percentage(const char *text, int64_t minimum, int64_t *percent);
int shift_parse_amount(struct shift_session *session);
/* Sets the spec field of `amount`. A full shift has none. */
void shift_set_amount(json_object *object, struct shift_amount amount);
/* Sets the spec fields of the AMOUNT_FLAGS and MIN_REMAINING_FLAG that were given. In a merge
 * patch, each of the AMOUNT_FLAGS also removes the field of the other. */
void shift_set_amount_fields(const struct shift_session *session, json_object *object,
                             bool is_patch);
/* Sets `amount`, and `percent` or `maxSharePercent`, in a command's JSON output. */
void shift_add_amount(json_object *description, struct shift_amount amount);
/* A clause such as "traffic leaves zone b". */
char *shift_describe_effect(const struct shift *shift);
/* Fails if the API server has pruned the amount from `stored`. */
int shift_check_stored_amount(struct shift_session *session, json_object *stored, bool is_dry_run);
/* Fails if shift_session_write() with these arguments would result in a full shift. */
int shift_check_amount_support(struct shift_session *session, const char *method, const char *name,
                               json_object *body);
/* Warns of agents that may apply the shift in full. With `should_refuse`, a known one fails it. */
int shift_check_agent_versions(struct shift_session *session, bool should_refuse);
/* The same for the partial shifts of the flag `flag_name`. A failure recommends `override_flag`. */
int shift_check_agent_survey(struct shift_session *session, const char *flag_name,
                             const char *override_flag, bool should_refuse);
/* A new reference to the running controller's AGENT_SURVEY_ANNOTATION, or NULL. */
json_object *shift_read_agent_survey(struct shift_session *session);

/* shift_guards.c */

enum extent_filter { ONLY_FULL, ONLY_PARTIAL };

/* An unexpired shift of that zone and type that `filter` accepts, or NULL. */
struct shift *shift_find_by_zone(const struct shift_session *session, const char *zone,
                                 enum shift_type type, enum extent_filter filter);
/* Fails if a full shift of `zone` is requested while another zone has one. A maximum share of 0
 * counts as full. */
int shift_check_second_zone(struct shift_session *session, const char *zone, enum shift_type type);
/* Calls plan_make_proposed(), and prints the plan if it fails for a risk. */
int shift_check_practice_risk(struct shift_session *session, json_object *object,
                              struct shift *replaced, json_object **plan);
/* The checks of `start`, for giving `shift` the command line's amount and --min-remaining. */
int shift_check_amount_change(struct shift_session *session, struct shift *shift);

/* shift_controller.c. The Lease is read once for each reading of the ZoneShifts. */

enum controller_presence shift_get_controller_presence(struct shift_session *session);
/* An annotation of the Lease. NULL if it is missing, or the presence is not PRESENCE_RUNNING. */
const char *shift_get_lease_annotation(struct shift_session *session, const char *key);
/* The time since the Lease was renewed. Requires PRESENCE_RUNNING. */
usec shift_get_lease_age(const struct shift_session *session);
/* "no controller is running", a similar clause for an unknown presence, or NULL if one runs. */
const char *shift_describe_missing_controller(struct shift_session *session);
/* False if no controller runs, because a stored status is then stale. */
bool shift_may_trust_status(struct shift_session *session);

/* shift_pool_drains.c */

/* The shift of the whole pool, or NULL unless `batch_shift` is that of a drain's batch. */
const struct shift *shift_find_pool_shift(const struct shift_session *session,
                                          const struct shift *batch_shift);
/* Fails, and names the commands of the drain that owns `shift`. */
int shift_report_pool_drain_owner(struct shift_session *session, const struct shift *shift);
/* Has no effect unless `cancelled` is the shift of a drain's whole pool. */
void shift_pause_pool_drain(struct shift_session *session, const struct shift *cancelled);

/* shift_report.c */

/* The condition `type`, or NULL unless it describes the current generation. */
json_object *shift_find_condition(const struct shift *shift, const char *type);
bool shift_is_condition_true(const struct shift *shift, const char *type);
/* Empty if that condition is missing. */
const char *shift_get_condition_reason(const struct shift *shift, const char *type);
/* Whether the status is current but has no conditions, as with an older controller or CRD. */
bool shift_has_legacy_status(const struct shift *shift);
/* "Reason: message", or why the condition `type` is missing. */
char *shift_describe_condition(const struct shift *shift, const char *type);
/* A field of the status, or NULL unless the status describes the current generation. */
json_object *shift_get_status_field(const struct shift *shift, const char *path);
/* The STATE of `shift list`. */
const char *shift_get_progress(struct shift_session *session, const struct shift *shift);
json_object *shift_to_json(struct shift_session *session, const struct shift *shift);
/* Each of these prints nothing if it has nothing to report. */
void shift_print_progress(struct shift_session *session, const struct shift *shift);
/* `entries` are the first of `count` uncovered Services. */
void shift_print_uncovered(const char *subject, json_object *entries, size_t count);
void shift_print_coverage(struct shift_session *session, const struct shift *shift);
void shift_print_connections(struct shift_session *session, const struct shift *shift);
void shift_warn_of_missing_controller(struct shift_session *session, const struct shift *shift);

/* shift_list.c. `outages` come from outages.h, or are NULL. */

json_object *shift_list_to_json(struct shift_session *session, json_object *outages);
void shift_print_table(struct shift_session *session, json_object *outages);

/* shift_wait.c. The waits refresh the session, so they take the names of shifts. */

typedef bool shift_predicate(const struct shift *shift);

int shift_check_wait_flags(struct shift_session *session);
/* Implements --wait. */
int shift_wait_until_applied(struct shift_session *session, const string_vector *names);
/* Returns when `predicate` holds for each of `names`, or after `timeout`. */
void shift_wait_until(struct shift_session *session, const string_vector *names,
                      shift_predicate *predicate, usec timeout);

/* shift_target.c */

int shift_check_target(struct shift_session *session);
/* Builds the ZoneShift that the command line describes, having checked that its target exists. */
int shift_build(struct shift_session *session, json_object *object);

/* plan.c and budgets.c. `shift` is in the session's cluster, but not among its `applied`. */

#define PLANNED_SHIFT_NAME "(planned)"

/* The part of a plan about Services. The session must have listed them, their slices and Nodes. */
json_object *plan_make_traffic(struct shift_session *session, const struct shift *shift);
int plan_make(struct shift_session *session, const struct shift *shift, json_object **plan);
/* Plans the ZoneShift `object`, which is not stored, in place of `replaced` unless that is NULL. */
int plan_make_proposed(struct shift_session *session, json_object *object, struct shift *replaced,
                       json_object **plan);
bool plan_has_risk(json_object *plan);
int plan_add_budgets(struct shift_session *session, const struct shift *shift, json_object *plan);
/* A list of the keys of the budgets that cover `pod`. */
json_object *plan_list_pod_budgets(const struct workloads *workloads, const struct pod *pod);
void plan_print(json_object *plan);
void plan_print_summary(json_object *plan);
