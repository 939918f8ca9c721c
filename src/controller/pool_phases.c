#include "controller/pool_phases.h"

#include "controller/pool_cordons.h"
#include "controller/pool_guards.h"
#include "controller/pool_shifts.h"

#include <sys/param.h>

/* Stores the step's blocker, or its absence. */
static void store_blocker(struct pool_step *step, usec since) {
    const struct blocker *blocker = &step->plan.blocker;
    struct pool_status *next = &step->next;
    bool is_blocked = blocker->reason != BLOCKER_NONE;
    replace_string(&next->blocker_reason,
                   is_blocked ? copy_string(blocker_infos[blocker->reason].name) : nullptr);
    replace_string(&next->blocker_message, is_blocked ? copy_string(blocker->message) : nullptr);
    next->blocked_since = is_blocked ? since : 0;
}

/* The batch stays recorded, and continues after the steps. */
static void return_traffic(struct pool_status *next) {
    next->traffic_percent = 0;
    next->soak_end = 0;
    if (next->phase == PHASE_PAUSED)
        next->resume_phase = PHASE_CORDONING;
    else
        next->phase = PHASE_CORDONING;
}

static void pause_drain(struct pool_step *step) {
    struct pool_status *next = &step->next;
    if (next->phase != PHASE_PAUSED)
        next->resume_phase = next->phase;
    next->phase = PHASE_PAUSED;
    next->soak_end = 0;
    if (blocker_get_effect(&step->plan.blocker) == BLOCK_RETURNS_TRAFFIC)
        return_traffic(next);
    step->plan.evictions.count = 0;
    strings_release(&step->plan.surge_keys);
    store_blocker(step, step->model->base->now);
}

static void roll_back(struct pool_step *step) {
    const struct cluster *cluster = step->model->base->cluster;
    const struct pool_drain *drain = step->drain;
    struct pool_status *next = &step->next;
    bool is_finished = !next->surges.count && !pool_shift_find(cluster, drain, ROLE_POOL) &&
                       !pool_shift_find(cluster, drain, ROLE_BATCH) &&
                       !pool_cordons_find_owned(cluster, drain, ANY_CORDON);
    if (next->phase != PHASE_ROLLED_BACK)
        next->phase = is_finished ? PHASE_ROLLED_BACK : PHASE_ROLLING_BACK;
    next->traffic_percent = 0;
    next->soak_end = 0;
    pool_batch_release(&next->batch);
    store_blocker(step, 0);
}

static bool has_made_progress(const struct pool_status *stored, const struct pool_status *next) {
    return stored->phase != next->phase || stored->traffic_percent != next->traffic_percent ||
           stored->batch.start_time != next->batch.start_time ||
           stored->batch.remaining_pods != next->batch.remaining_pods;
}

/* Blockers that can time out share one clock, so a drain that alternates between them pauses too.
 */
static usec get_blocked_since(const struct pool_step *step) {
    const struct pool_status *stored = &step->drain->status;
    const struct blocker *blocker = &step->plan.blocker;
    enum blocker_reason stored_reason = blocker_parse_reason(stored->blocker_reason);
    bool continues = stored_reason == blocker->reason ||
                     (blocker_infos[stored_reason].effect == BLOCK_TIMES_OUT &&
                      blocker_get_effect(blocker) == BLOCK_TIMES_OUT);
    return continues && stored->blocked_since && !has_made_progress(stored, &step->next)
               ? stored->blocked_since
               : step->model->base->now;
}

/* The time without a controller does not count. */
static bool must_pause(const struct pool_step *step, usec blocked_since) {
    const struct blocker *blocker = &step->plan.blocker;
    if (step->next.phase == PHASE_PENDING)
        return false;
    if (blocker_get_effect(blocker) != BLOCK_TIMES_OUT)
        return blocker_get_effect(blocker) != BLOCK_WAITS;
    usec start_time = MAX(MAX(blocked_since, blocker->grace_end), step->model->workloads_time);
    return step->model->base->now >= start_time + step->drain->spec.eviction_timeout;
}

static void advance_running(struct pool_step *step) {
    if (step->plan.blocker.reason == BLOCKER_NONE)
        pool_progress_advance(step);
    usec blocked_since = get_blocked_since(step);
    if (must_pause(step, blocked_since))
        pause_drain(step);
    else
        store_blocker(step, blocked_since);
}

static void advance_paused(struct pool_step *step) {
    const struct pool_drain *drain = step->drain;
    if (drain->spec.action == POOL_PAUSE || drain->generation == drain->status.observed_generation)
        return;
    blocker_release(&step->plan.blocker);
    store_blocker(step, 0);
    pool_progress_resume(step);
}

static bool has_lease_expired(const struct pool_step *step) {
    const struct shift *shift = pool_shift_find(step->model->base->cluster, step->drain, ROLE_POOL);
    return step->next.traffic_percent && shift && shift->expires <= step->model->base->now;
}

static void advance_unfinished(struct pool_step *step, const struct pool_drain *active) {
    struct pool_status *next = &step->next;
    struct blocker *blocker = &step->plan.blocker;
    pool_guards_check(step->model, step->drain, active, blocker);
    bool was_paused = next->phase == PHASE_PAUSED;
    if (next->traffic_percent && blocker_get_effect(blocker) == BLOCK_RETURNS_TRAFFIC) {
        pause_drain(step);
    } else if (has_lease_expired(step)) {
        return_traffic(next);
        if (was_paused)
            advance_paused(step);
    } else if (was_paused) {
        advance_paused(step);
    } else if (step->drain->spec.action == POOL_PAUSE) {
        blocker_release(blocker);
        blocker_raise(blocker, BLOCKER_REQUESTED, "spec.action is Pause.");
        pause_drain(step);
    } else {
        advance_running(step);
    }
    if (step->model->workloads)
        pool_progress_count(step);
}

void pool_phases_advance(struct pool_step *step, const struct pool_drain *active) {
    if (pool_drain_is_cancelled(step->drain)) {
        roll_back(step);
    } else if (!pool_phase_is_final(step->next.phase)) {
        if (!step->pool_nodes)
            return;
        advance_unfinished(step, active);
    }
    step->next.observed_generation = step->drain->generation;
}
