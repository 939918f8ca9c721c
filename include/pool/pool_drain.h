/* The NodePoolDrain resource. The API server validates it and fills in the defaults. */
#pragma once

#include "decode/object_table.h"

#define POOL_SURGE_FINALIZER "zoneproxy.io/surge"

/* Bounds the status, which lists the workloads of a batch. */
constexpr unsigned POOL_BATCH_SIZE_LIMIT = 100;

extern const struct kind_info pool_drain_kind;

enum pool_action { POOL_RUN, POOL_PAUSE, POOL_ROLLBACK, POOL_COMPLETE, POOL_ACTION_COUNT };

enum pool_phase {
    PHASE_PENDING, /* nothing has been changed */
    PHASE_CORDONING,
    PHASE_SHIFTING,
    PHASE_DRAINING,
    PHASE_SOAKING,
    PHASE_DRAINED,
    PHASE_PAUSED,
    PHASE_ROLLING_BACK,
    PHASE_ROLLED_BACK,
    PHASE_COUNT,
};

extern const char *const pool_action_names[POOL_ACTION_COUNT];
extern const char *const pool_phase_names[PHASE_COUNT];

struct pool_spec {
    char *node_selector;
    enum pool_action action;
    VECTOR(unsigned) steps;             /* percentages, of which the last one is 100 */
    unsigned batch_size, batch_percent; /* at least one of them is 0 */
    usec step_soak, batch_soak, soak;
    usec eviction_timeout, connection_timeout;
    usec drain_idle, rebalance;
    unsigned failed_connects_percent, max_unconfirmed_nodes;
    bool surge, evicts_single_replicas, evicts_unmanaged_pods, deletes_empty_dir_data;
};

/* A count that the status keeps for a workload. */
struct workload_record {
    char *key;
    int32_t count;
    usec end_time; /* for a surge that is being undone, and otherwise 0 */
};

/* Sorted by key. */
typedef VECTOR(struct workload_record) workload_record_vector;

struct pool_batch {
    string_vector nodes;              /* sorted; empty between batches */
    workload_record_vector workloads; /* with their available Pods at `start_time` */
    usec start_time;
    unsigned remaining_pods;
};

/* Times are on the controller's wall clock, and 0 if absent. */
struct pool_status {
    int64_t observed_generation;
    enum pool_phase phase;
    enum pool_phase resume_phase; /* only for PHASE_PAUSED */
    unsigned traffic_percent;     /* the last step that the agents have confirmed */
    usec soak_end;
    unsigned total_nodes;
    string_vector drained_nodes; /* sorted */
    unsigned finished_batches, total_batches;
    usec last_batch_duration; /* with its soak */
    struct pool_batch batch;
    workload_record_vector surges; /* with their replicas before the surge */
    char *blocker_reason, *blocker_message;
    usec blocked_since; /* since when that reason has lasted without progress */
};

struct pool_drain {
    struct object object;
    json_object *json;         /* as stored */
    const char *version, *uid; /* owned by `json` */
    int64_t generation;
    usec created;
    bool is_deleted; /* only a finalizer keeps it */
    struct pool_spec spec;
    struct pool_status status;
};

/* For a table of struct pool_drain. */
extern const struct entry_type pool_drain_entry_type;

/* Fills all of a zeroed `drain` but its `object`, and takes a reference to `json`. */
void pool_drain_decode(struct pool_drain *drain, json_object *json);
void pool_drain_release(struct pool_drain *drain);
void pool_status_decode(struct pool_status *status, json_object *json);
/* Absent fields are null, so the result is also a merge patch. It lacks the conditions. */
json_object *pool_status_encode(const struct pool_status *status);
void pool_status_release(struct pool_status *status);
void pool_batch_release(struct pool_batch *batch);
/* Orders pointers to drains as they start: the oldest first. */
int compare_drain_ages(const void *a, const void *b);
int compare_workload_records(const void *a, const void *b);
const struct workload_record *workload_records_find(const workload_record_vector *records,
                                                    const char *key);

/* The names of a drain's two ZoneShifts. */
char *pool_drain_build_shift_name(const char *drain_name);
char *pool_drain_build_batch_shift_name(const char *drain_name);

/* The step after `percent`, which is 100 after the last one. */
unsigned pool_spec_get_next_step(const struct pool_spec *spec, unsigned percent);
/* The remaining soak times, plus the measured duration of a batch for each that remains. */
usec pool_drain_estimate_remaining_time(const struct pool_drain *drain, usec now);

static inline bool pool_drain_is_cancelled(const struct pool_drain *drain) {
    return drain->is_deleted || drain->spec.action == POOL_ROLLBACK;
}

/* The phase in which the drain is, or has paused. */
static inline enum pool_phase pool_drain_get_working_phase(const struct pool_drain *drain) {
    return drain->status.phase == PHASE_PAUSED ? drain->status.resume_phase : drain->status.phase;
}

/* Whether it holds cordons, and has neither finished nor been cancelled. It may be paused. */
static inline bool pool_drain_is_in_progress(const struct pool_drain *drain) {
    enum pool_phase phase = pool_drain_get_working_phase(drain);
    return phase >= PHASE_CORDONING && phase <= PHASE_SOAKING && !pool_drain_is_cancelled(drain);
}

static inline bool pool_phase_is_final(enum pool_phase phase) {
    return phase == PHASE_DRAINED || phase == PHASE_ROLLED_BACK;
}
