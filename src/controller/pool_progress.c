#include "controller/pool_progress.h"

#include "controller/pool_cordons.h"
#include "controller/pool_shifts.h"
#include "pool/batches.h"

#include <sys/param.h>

constexpr usec SETTLE_TIME = 10 * SECOND;

static usec get_now(const struct pool_step *step) {
    return step->model->base->now;
}

static void start_soak(struct pool_step *step, usec duration) {
    step->next.soak_end = get_now(step) + duration;
}

/* Returns whether no soak time remains. */
static bool finish_soak(struct pool_step *step) {
    if (step->next.soak_end > get_now(step) && step->drain->spec.action != POOL_COMPLETE)
        return false;
    step->next.soak_end = 0;
    return true;
}

/* Leaves out the nodes of the batch in progress. */
static node_batch_vector plan_remaining_batches(const struct pool_step *step) {
    const struct pool_status *status = &step->next;
    string_vector names = {};
    FOR_EACH(name, *step->pool_nodes)
        if (!sorted_strings_contain(&status->drained_nodes, *name) &&
            !sorted_strings_contain(&status->batch.nodes, *name))
            PUSH(names, *name);
    unsigned pool_size = names.count + status->drained_nodes.count + status->batch.nodes.count;
    node_batch_vector batches = batches_plan(step->model->base->cluster, step->model->workloads,
                                             &step->drain->spec, &names, pool_size);
    RELEASE(names);
    return batches;
}

void pool_progress_count(struct pool_step *step) {
    struct pool_status *next = &step->next;
    AUTO(batches_release) node_batch_vector batches = plan_remaining_batches(step);
    next->total_batches = next->finished_batches + batches.count + MIN(next->batch.nodes.count, 1);
    next->total_nodes = next->drained_nodes.count + next->batch.nodes.count;
    FOR_EACH(batch, batches)
        next->total_nodes += batch->nodes.count;
}

static bool check_cordons(struct pool_step *step) {
    const char *name = pool_cordons_find_schedulable(step->model->base->cluster, step->pool_nodes);
    if (name)
        blocker_raise(&step->plan.blocker, BLOCKER_CORDONS_PENDING, "Node %s is not cordoned yet.",
                      name);
    return !name;
}

/* A shift whose nodes have all been deleted is never confirmed. */
static bool check_shift(struct pool_step *step, enum pool_shift_role role) {
    return !step->pool_nodes->count ||
           pool_shift_check_applied(step->model, step->drain, role, &step->plan.blocker);
}

static void advance_shifting(struct pool_step *step) {
    struct pool_status *next = &step->next;
    if (next->soak_end && !finish_soak(step))
        return;
    if (next->traffic_percent == 100) {
        next->phase = PHASE_DRAINING;
        return;
    }
    unsigned percent = pool_shift_get_percent(step->drain);
    if (percent > next->traffic_percent && check_shift(step, ROLE_POOL) &&
        pool_shift_find(step->model->base->cluster, step->drain, ROLE_POOL)) {
        next->traffic_percent = percent;
        start_soak(step, step->drain->spec.step_soak);
    }
}

static struct eviction_inputs make_eviction_inputs(const struct pool_step *step,
                                                   const string_vector *nodes) {
    return (struct eviction_inputs){.cluster = step->model->base->cluster,
                                    .workloads = step->model->workloads,
                                    .spec = &step->drain->spec,
                                    .batch = &step->next.batch,
                                    .surges = &step->drain->status.surges,
                                    .nodes = nodes,
                                    .own_pod_name = step->model->host_name,
                                    .now = get_now(step),
                                    .clock_offset = step->model->clock_offset};
}

static void start_batch(struct pool_step *step) {
    struct pool_batch *batch = &step->next.batch;
    AUTO(batches_release) node_batch_vector batches = plan_remaining_batches(step);
    if (!batches.count) {
        step->next.phase = PHASE_SOAKING;
        start_soak(step, step->drain->spec.soak);
        return;
    }
    if (!check_cordons(step))
        return;
    pool_batch_release(batch);
    FOR_EACH(name, batches.items[0].nodes)
        PUSH(batch->nodes, copy_string(*name));
    batch->start_time = get_now(step);
    struct eviction_inputs inputs = make_eviction_inputs(step, &batch->nodes);
    pod_vector pods = batch_collect_pods(&inputs);
    batch->remaining_pods = pods.count;
    batch_record_workloads(batch, inputs.workloads, &pods);
    RELEASE(pods);
}

static void finish_batch(struct pool_step *step, const string_vector *nodes) {
    struct pool_status *next = &step->next;
    FOR_EACH(name, *nodes)
        PUSH(next->drained_nodes, copy_string(*name));
    strings_sort(&next->drained_nodes);
    next->finished_batches++;
    next->last_batch_duration =
        get_now(step) - next->batch.start_time + step->drain->spec.batch_soak;
    strings_release(&next->batch.nodes);
    start_soak(step, step->drain->spec.batch_soak);
}

/* Returns whether the batch is finished. Without `nodes`, that checks only the replacements. */
static bool plan_evictions(struct pool_step *step, const string_vector *nodes) {
    const struct pool_status *stored = &step->drain->status;
    struct eviction_inputs inputs = make_eviction_inputs(step, nodes);
    pod_vector pods = batch_collect_pods(&inputs);
    step->next.batch.remaining_pods = pods.count;

    usec blocked_time = 0;
    if (stored->blocked_since && pods.count == stored->batch.remaining_pods)
        blocked_time = inputs.now - MAX(stored->blocked_since, step->model->workloads_time);
    inputs.has_settled = !stored->batch.nodes.count || blocked_time >= SETTLE_TIME;
    inputs.connections = pool_shift_get_connections(step->model, step->drain);
    if (blocker_parse_reason(stored->blocker_reason) == BLOCKER_CONNECTIONS &&
        blocked_time >= inputs.spec->connection_timeout)
        inputs.connections.has_timed_out = true;
    step->plan = eviction_plan_build(&inputs, &pods);
    RELEASE(pods);
    return step->plan.blocker.reason == BLOCKER_NONE;
}

/* After a soak, the replacements of the last batch must still be ready. */
static bool check_replacements(struct pool_step *step) {
    return plan_evictions(step, &(string_vector){});
}

static void advance_batch(struct pool_step *step) {
    AUTO(strings_release)
    string_vector nodes = pool_shift_list_batch_nodes(step->drain, step->pool_nodes);
    if (plan_evictions(step, &nodes))
        finish_batch(step, &nodes);
    else if (step->plan.evictions.count && !(check_cordons(step) && check_shift(step, ROLE_POOL) &&
                                             check_shift(step, ROLE_BATCH)))
        step->plan.evictions.count = 0;
}

static const struct pod *find_new_pod(const struct pool_step *step, const char *node_name) {
    if (!sorted_strings_contain(step->pool_nodes, node_name))
        return nullptr;
    FOR_EACH_LINK(link, &step->model->workloads->pods_by_node, node_name) {
        const struct pod *pod = link->item;
        if (pod->owner != OWNER_NODE && pod->phase != POD_FINISHED && !pod->tolerates_cordon)
            return pod;
    }
    return nullptr;
}

/* A node with a new Pod gets another batch. That takes a resume, because a Pod whose template names
 * the node returns after each eviction. */
static bool check_drained_nodes(struct pool_step *step) {
    string_vector *names = &step->next.drained_nodes;
    uint32_t kept_count = 0;
    FOR_EACH(name, *names) {
        const struct pod *pod = find_new_pod(step, *name);
        if (!pod) {
            names->items[kept_count++] = *name;
            continue;
        }
        blocker_raise(&step->plan.blocker, BLOCKER_NEW_PODS,
                      "Pod %s has started on node %s after its batch.", pod->object.key, *name);
        free(*name);
    }
    bool are_empty = kept_count == names->count;
    names->count = kept_count;
    return are_empty;
}

static void advance_soaking(struct pool_step *step) {
    struct pool_status *next = &step->next;
    AUTO(batches_release) node_batch_vector batches = plan_remaining_batches(step);
    if (batches.count) {
        next->phase = PHASE_DRAINING;
        next->soak_end = 0;
        return;
    }
    if (!check_drained_nodes(step) || !finish_soak(step) || !check_replacements(step) ||
        next->surges.count)
        return;
    const char *name =
        pool_cordons_find_owned(step->model->base->cluster, step->drain, UNDRAINED_CORDON);
    if (name) {
        blocker_raise(&step->plan.blocker, BLOCKER_CORDONS_PENDING,
                      "Node %s is not annotated as drained yet.", name);
        return;
    }
    next->phase = PHASE_DRAINED;
    pool_batch_release(&next->batch);
}

void pool_progress_advance(struct pool_step *step) {
    assert(step->model->workloads && step->plan.blocker.reason == BLOCKER_NONE);
    struct pool_status *next = &step->next;
    switch (next->phase) {
    case PHASE_PENDING:
        next->phase = PHASE_CORDONING;
        break;
    case PHASE_CORDONING:
        if (check_cordons(step))
            next->phase = PHASE_SHIFTING;
        break;
    case PHASE_SHIFTING:
        advance_shifting(step);
        break;
    case PHASE_DRAINING:
        if (next->batch.nodes.count)
            advance_batch(step);
        else if (finish_soak(step) && check_replacements(step))
            start_batch(step);
        break;
    case PHASE_SOAKING:
        advance_soaking(step);
        break;
    default:
        break;
    }
}

void pool_progress_resume(struct pool_step *step) {
    const struct pool_spec *spec = &step->drain->spec;
    struct pool_status *next = &step->next;
    next->phase = next->resume_phase;
    if (next->phase == PHASE_SHIFTING && next->traffic_percent)
        start_soak(step, spec->step_soak);
    else if (next->phase == PHASE_DRAINING && !next->batch.nodes.count)
        start_soak(step, spec->batch_soak);
    else if (next->phase == PHASE_SOAKING)
        start_soak(step, spec->soak);
}
