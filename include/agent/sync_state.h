/* Decides when a sync runs. It does no I/O, and all times are monotonic. */
#pragma once

#include "base/backoff.h"

enum sync_phase {
    SYNC_WAITING_FOR_SOURCE, /* no commit has been attempted */
    SYNC_FIRST_COMMIT_FAILING,
    SYNC_SERVING,
    SYNC_FAILING, /* the kernel has the last good rules */
};

enum sync_request {
    SYNC_NOT_REQUESTED,
    SYNC_REQUESTED,
    SYNC_DEFERRED, /* by the pacer */
};

/* All zero at the start. */
struct sync_state {
    enum sync_phase phase;
    enum sync_request request;
    usec waiting_since; /* the time of the oldest change that is not in the kernel, or 0 */
    struct backoff backoff;
};

struct sync_conditions {
    bool is_source_ready;
    bool is_urgent; /* a shift, an excluded node or a repair */
    usec now, earliest_start;
};

enum sync_decision { SYNC_RUN, SYNC_DEFER, SYNC_WAIT };

/* Returns whether a sync is to be scheduled at once. While commits fail, the retry delay holds. */
bool sync_state_request(struct sync_state *state, usec now);
/* SYNC_RUN must be followed by one of the next two. */
enum sync_decision sync_state_begin(struct sync_state *state, struct sync_conditions conditions);
void sync_state_record_success(struct sync_state *state);
/* Returns the delay of the retry. */
usec sync_state_record_failure(struct sync_state *state, usec sync_period, usec now);
/* False once a change has waited for twice the sync period. */
bool sync_state_is_keeping_up(const struct sync_state *state, usec sync_period, usec now);

static inline bool sync_state_has_committed(const struct sync_state *state) {
    return state->phase == SYNC_SERVING || state->phase == SYNC_FAILING;
}
