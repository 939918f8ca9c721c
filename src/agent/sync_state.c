#include "agent/sync_state.h"

#include <assert.h>

bool sync_state_request(struct sync_state *state, usec now) {
    bool is_failing = state->phase == SYNC_FAILING || state->phase == SYNC_FIRST_COMMIT_FAILING;
    bool is_scheduled = is_failing || state->request == SYNC_REQUESTED;
    if (state->phase != SYNC_WAITING_FOR_SOURCE && !state->waiting_since)
        state->waiting_since = now;
    state->request = SYNC_REQUESTED;
    return !is_scheduled;
}

enum sync_decision sync_state_begin(struct sync_state *state, struct sync_conditions conditions) {
    state->request = SYNC_NOT_REQUESTED;
    if (state->phase == SYNC_WAITING_FOR_SOURCE)
        return conditions.is_source_ready ? SYNC_RUN : SYNC_WAIT;
    if (state->phase != SYNC_SERVING || conditions.is_urgent ||
        conditions.earliest_start <= conditions.now)
        return SYNC_RUN;
    state->request = SYNC_DEFERRED;
    return SYNC_DEFER;
}

void sync_state_record_success(struct sync_state *state) {
    assert(state->request == SYNC_NOT_REQUESTED);
    state->phase = SYNC_SERVING;
    state->waiting_since = 0;
}

usec sync_state_record_failure(struct sync_state *state, usec sync_period, usec now) {
    assert(state->request == SYNC_NOT_REQUESTED);
    state->phase = sync_state_has_committed(state) ? SYNC_FAILING : SYNC_FIRST_COMMIT_FAILING;
    return backoff_next(&state->backoff, sync_period / 2, now);
}

bool sync_state_is_keeping_up(const struct sync_state *state, usec sync_period, usec now) {
    return !state->waiting_since || now - state->waiting_since <= 2 * sync_period;
}
