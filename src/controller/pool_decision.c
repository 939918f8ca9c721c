#include "controller/pool_decision.h"

#include "controller/conditions.h"
#include "controller/pool_cordons.h"
#include "controller/pool_phases.h"
#include "controller/pool_shifts.h"
#include "pool/surges.h"

static void append_conditions(json_object *status, const struct pool_step *step) {
    static const enum pool_phase phases[] = {PHASE_DRAINED, PHASE_PAUSED, PHASE_ROLLED_BACK};
    const struct pool_status *next = &step->next;
    FOR_EACH_IN(phase, phases, COUNT_OF(phases)) {
        struct condition condition = {.is_true = next->phase == *phase,
                                      .reason = pool_phase_names[next->phase]};
        if (condition.is_true && next->blocker_reason) {
            condition.reason = next->blocker_reason;
            condition.message = next->blocker_message;
        }
        conditions_append_entry(status, document_get(step->drain->json, "status"),
                                next->observed_generation, pool_phase_names[*phase], &condition,
                                step->model->base->now);
    }
}

static void write_status(const struct pool_step *step, pool_write_vector *writes) {
    const struct pool_drain *drain = step->drain;
    AUTO_JSON json_object *stored = pool_status_encode(&drain->status);
    AUTO_JSON json_object *next = pool_status_encode(&step->next);
    if (json_object_equal(stored, next))
        return;
    append_conditions(next, step);
    struct api_write *write = pool_writes_add(writes, WRITE_PATCH_STATUS, &pool_drain_kind,
                                              drain->object.key, drain->version);
    document_set(write->body, "status", TAKE(next));
}

static void write_evictions(const struct pool_step *step, pool_write_vector *writes) {
    FOR_EACH(item, step->plan.evictions) {
        const struct pod *pod = *item;
        /* After a handover the scale-down would be late, and delete a Pod that has become ready. */
        if (pod_has_name(pod, step->model->host_name) && surges_have_scale_down(&step->next))
            continue;
        struct api_write *write = pool_writes_add(
            writes, WRITE_EVICT, &workload_kinds[WORKLOAD_PODS], pod->object.key, pod->uid);
        write->log_message =
            format_string("evicted Pod %s from node %s", pod->object.key, pod_get_node_name(pod));
    }
}

/* Returns the drain's next phase. */
static enum pool_phase decide_drain(const struct pool_model *model, const struct pool_drain *drain,
                                    const struct pool_drain *active, pool_write_vector *writes) {
    struct pool_step step = {
        .model = model, .drain = drain, .pool_nodes = pool_model_get_nodes(model, drain)};
    pool_status_decode(&step.next, document_get(drain->json, "status"));
    pool_phases_advance(&step, active);
    surges_advance(&(struct surge_inputs){.drain = drain,
                                          .workloads = model->workloads,
                                          .pool_nodes = step.pool_nodes,
                                          .requested_keys = &step.plan.surge_keys,
                                          .now = model->base->now},
                   &step.next, writes);
    if (!surges_write_finalizer(drain, &step.next, writes))
        write_status(&step, writes);
    write_evictions(&step, writes);
    enum pool_phase phase = step.next.phase;
    pool_status_release(&step.next);
    eviction_plan_release(&step.plan);
    return phase;
}

static bool needs_decision(const struct pool_drain *drain) {
    return !pool_phase_is_final(drain->status.phase) || drain->is_deleted ||
           drain->generation != drain->status.observed_generation ||
           document_get(drain->json, "metadata.finalizers");
}

pool_write_vector pool_decide_writes(const struct pool_model *model) {
    VECTOR(const struct pool_drain *) drains = {};
    FOR_EACH_ENTRY(pool_drain, drain, model->drains)
        if (needs_decision(drain))
            PUSH(drains, drain);
    SORT(drains, compare_drain_ages);
    const struct pool_drain *active = nullptr;
    FOR_EACH(drain, drains)
        if (!active && pool_drain_is_in_progress(*drain))
            active = *drain;

    pool_write_vector writes = {};
    pool_shifts_write(model, active, &writes);
    pool_cordons_write(model, active, &writes);
    FOR_EACH(drain, drains) {
        enum pool_phase phase = decide_drain(model, *drain, active, &writes);
        if (!active && phase == PHASE_CORDONING)
            active = *drain;
    }
    RELEASE(drains);
    return writes;
}
