#include "pool/eviction_plan.h"

#include <inttypes.h>
#include <sys/param.h>

/* Bounds the work of one decision. Further Pods follow once these are terminating. */
constexpr uint32_t EVICTION_LIMIT = 256;

struct planner {
    const struct eviction_inputs *inputs;
    struct eviction_plan plan;
    address_vector endpoint_addresses;
    budget_vector used_budgets; /* once for each planned eviction that it covers */
    bool has_other_pods;        /* than those of cluster DNS, that are not terminating */
};

/* The Pods of one workload are planned together. */
struct workload_state {
    const char *key; /* NULL for Pods without a controller */
    struct workload_summary summary;
    int32_t target_count;
    int32_t evicted_count; /* available Pods that this plan evicts */
};

/* Cluster DNS comes last, and within a workload the Pods that carry no traffic come first. */
static int compare_pods(const void *a, const void *b) {
    const struct pod *left = *(const struct pod *const *)a, *right = *(const struct pod *const *)b;
    if (left->is_cluster_dns != right->is_cluster_dns)
        return left->is_cluster_dns ? 1 : -1;
    int order = compare_workload_keys(left, right);
    if (order)
        return order;
    if (pod_is_available(left) != pod_is_available(right))
        return pod_is_available(left) ? 1 : -1;
    return strcmp(left->object.key, right->object.key);
}

/* A Pod that was created on a cordoned node would return after each eviction. The API server's
 * clock is known to a second, and truncates its times to one. */
pod_vector batch_collect_pods(const struct eviction_inputs *inputs) {
    usec last_creation_time = inputs->batch->start_time + inputs->clock_offset + SECOND;
    pod_vector pods = {};
    FOR_EACH(name, *inputs->nodes) {
        FOR_EACH_LINK(link, &inputs->workloads->pods_by_node, *name) {
            const struct pod *pod = link->item;
            if (pod->owner != OWNER_NODE && pod->created <= last_creation_time)
                PUSH(pods, pod);
        }
    }
    SORT(pods, compare_pods);
    return pods;
}

void batch_record_workloads(struct pool_batch *batch, const struct workloads *workloads,
                            const pod_vector *pods) {
    AUTO(strings_release) string_vector keys = {};
    FOR_EACH(pod, *pods)
        if ((*pod)->owner == OWNER_REPLICATED)
            PUSH(keys, copy_string(pod_get_workload_key(*pod)));
    strings_sort(&keys);
    const char *previous_key = nullptr;
    FOR_EACH(key, keys) {
        if (!strings_equal(*key, previous_key))
            PUSH(batch->workloads,
                 (struct workload_record){.key = copy_string(*key),
                                          .count =
                                              workload_summarize(workloads, *key).available_count});
        previous_key = *key;
    }
}

/* Without spec.replicas, a missing Pod may be one that its controller is about to create. */
static struct workload_state load_workload(const struct eviction_inputs *inputs, const char *key) {
    struct workload_state workload = {.key = key};
    if (!key)
        return workload;
    workload.summary = workload_summarize(inputs->workloads, key);
    const struct workload_record *record = workload_records_find(&inputs->batch->workloads, key);
    workload.target_count = record ? record->count : workload.summary.available_count;
    if (workload.summary.desired || inputs->has_settled)
        workload.target_count = MIN(workload.target_count, workload.summary.desired_count);
    return workload;
}

static bool may_surge(const struct planner *planner, const struct workload_state *workload) {
    return planner->inputs->spec->surge && workload_can_surge(&workload->summary);
}

static void request_surge(struct planner *planner, const struct workload_state *workload) {
    if (may_surge(planner, workload) && !strings_contain(&planner->plan.surge_keys, workload->key))
        PUSH(planner->plan.surge_keys, copy_string(workload->key));
}

static void raise_risk(struct blocker *blocker, const struct pod *pod, enum pod_risk risks,
                       const budget_vector *budgets) {
    const char *name = pod->object.key;
    if ((risks & RISK_SEVERAL_BUDGETS) && budgets->count > 1)
        blocker_raise(
            blocker, BLOCKER_SEVERAL_BUDGETS,
            "Pod %s cannot be evicted, because both PodDisruptionBudgets %s and %s cover it.", name,
            budgets->items[0]->object.key, budgets->items[1]->object.key);
    if (risks & RISK_UNMANAGED)
        blocker_raise(
            blocker, BLOCKER_UNMANAGED_POD,
            "Pod %s has no controller that would replace it. --evict-unmanaged-pods accepts that.",
            name);
    if (risks & RISK_LOCAL_STORAGE)
        blocker_raise(blocker, BLOCKER_LOCAL_STORAGE,
                      "Pod %s would lose its emptyDir data. --delete-emptydir-data accepts that.",
                      name);
    if (risks & RISK_SINGLE_REPLICA)
        blocker_raise(blocker, BLOCKER_SINGLE_REPLICA,
                      "Pod %s is the only one of %s, and is an endpoint. Scale it up, or accept an "
                      "interruption with --evict-single-replicas.",
                      name, pod_get_workload_key(pod));
}

/* Here and in check_replicas(), a Pod that only waits for this plan's evictions is no blocker. */
static bool check_budget(struct planner *planner, const struct workload_state *workload,
                         const struct pod *pod, const struct budget *budget) {
    int32_t evicted_count = 0;
    FOR_EACH(used, planner->used_budgets)
        if (*used == budget)
            evicted_count++;
    if (!budget_blocks_eviction(budget, pod, evicted_count))
        return true;
    if (evicted_count)
        return false;
    int32_t replicas = workload->summary.desired_count;
    bool needs_surge =
        budget_is_solved_by_surge(budget, replicas) && workload_can_surge(&workload->summary);
    if (needs_surge)
        request_surge(planner, workload);
    /* No replacement unblocks such a budget, so its message takes precedence over another's. */
    if (budget_requires_all_pods(budget, replicas) &&
        planner->plan.blocker.reason == BLOCKER_BUDGET)
        planner->plan.blocker.reason = BLOCKER_NONE;
    blocker_raise(
        &planner->plan.blocker, BLOCKER_BUDGET,
        "PodDisruptionBudget %s allows no eviction of Pod %s: it requires %d healthy, and has "
        "%d.%s",
        budget->object.key, pod->object.key, budget->desired_healthy, budget->current_healthy,
        needs_surge && !planner->inputs->spec->surge ? " --surge adds a replica meanwhile." : "");
    return false;
}

/* How many available Pods must remain after the eviction of `pod`. */
static int32_t get_required_count(const struct planner *planner,
                                  const struct workload_state *workload, const struct pod *pod,
                                  bool has_budget) {
    const struct workload_summary *summary = &workload->summary;
    int32_t replicas = summary->desired ? summary->desired_count : workload->target_count;
    if (replicas > 1)
        return workload_get_minimum_available(replicas, has_budget);
    if (!pod_is_endpoint(pod, &planner->endpoint_addresses))
        return 0;
    return planner->inputs->spec->evicts_single_replicas && !may_surge(planner, workload) ? 0 : 1;
}

static bool check_replicas(struct planner *planner, const struct workload_state *workload,
                           const struct pod *pod, bool has_budget) {
    if (pod->owner != OWNER_REPLICATED || !pod_is_available(pod))
        return true;
    const struct workload_record *surge =
        workload_records_find(planner->inputs->surges, workload->key);
    if (surge && surge->end_time) {
        blocker_raise(&planner->plan.blocker, BLOCKER_REPLACEMENTS,
                      "%s is losing the replica of its surge.", workload->key);
        return false;
    }
    int32_t required_count = get_required_count(planner, workload, pod, has_budget);
    if (workload->summary.available_count - workload->evicted_count > required_count)
        return true;
    if (workload->evicted_count)
        return false;
    if (workload->summary.desired_count == 1)
        request_surge(planner, workload);
    blocker_raise(&planner->plan.blocker, BLOCKER_REPLACEMENTS,
                  "%s needs %d ready Pods before Pod %s is evicted, and has %d.", workload->key,
                  required_count + 1, pod->object.key, workload->summary.available_count);
    return false;
}

/* A replacement that becomes ready lets further connections move, so the wait begins again. */
static bool check_connections(struct planner *planner, const struct workload_state *workload) {
    const struct eviction_inputs *inputs = planner->inputs;
    const struct connection_state *connections = &inputs->connections;
    usec start_time = MAX(connections->shift_time, workload->summary.last_ready_time);
    if (connections->has_timed_out || inputs->now >= start_time + inputs->spec->connection_timeout)
        return true;
    if (!connections->count && connections->poll_time >= start_time + CONNECTION_COUNT_DELAY)
        return true;
    if (connections->count)
        blocker_raise(
            &planner->plan.blocker, BLOCKER_CONNECTIONS, "%" PRId64 " %s to the batch.",
            connections->count,
            select_plural((size_t)connections->count, "connection remains", "connections remain"));
    else
        blocker_raise(&planner->plan.blocker, BLOCKER_CONNECTIONS,
                      "Not every node has counted its connections to the batch.");
    return false;
}

static void plan_pod(struct planner *planner, struct workload_state *workload,
                     const struct pod *pod, budget_vector *budgets) {
    const struct eviction_inputs *inputs = planner->inputs;
    struct eviction_plan *plan = &planner->plan;
    budgets_find_for_pod(inputs->workloads, pod, budgets);
    const struct budget *budget = budgets->count ? *budgets->items : nullptr;
    enum pod_risk risks = pod_select_blocking_risks(
        pod_find_risks(pod, &workload->summary, budgets->count), inputs->spec, &workload->summary,
        pod_is_endpoint(pod, &planner->endpoint_addresses));
    raise_risk(&plan->blocker, pod, risks, budgets);
    if (risks || (pod->is_cluster_dns && planner->has_other_pods))
        return;
    if (budget && !check_budget(planner, workload, pod, budget))
        return;
    if (!check_replicas(planner, workload, pod, budget != nullptr) ||
        !check_connections(planner, workload) || plan->evictions.count == EVICTION_LIMIT)
        return;

    PUSH(plan->evictions, pod);
    if (budget)
        PUSH(planner->used_budgets, budget);
    if (pod_is_available(pod))
        workload->evicted_count++;
    blocker_raise(&plan->blocker, BLOCKER_EVICTING,
                  "The eviction of Pod %s has not been accepted yet.", pod->object.key);
}

static void plan_pods(struct planner *planner, const pod_vector *pods) {
    struct blocker *blocker = &planner->plan.blocker;
    struct workload_state workload = {};
    budget_vector budgets = {};
    FOR_EACH(item, *pods) {
        const struct pod *pod = *item;
        if (pod->deletion) {
            blocker_raise(blocker, BLOCKER_TERMINATING, "Pod %s is terminating.", pod->object.key);
            blocker->grace_end =
                MAX(blocker->grace_end, pod->deletion - planner->inputs->clock_offset);
            continue;
        }
        if (!strings_equal(workload.key, pod_get_workload_key(pod)))
            workload = load_workload(planner->inputs, pod_get_workload_key(pod));
        budgets.count = 0;
        plan_pod(planner, &workload, pod, &budgets);
        if (!pod->is_cluster_dns)
            planner->has_other_pods = true;
    }
    RELEASE(budgets);
}

static void check_replacements(struct planner *planner) {
    FOR_EACH(record, planner->inputs->batch->workloads) {
        struct workload_state workload = load_workload(planner->inputs, record->key);
        if (workload.summary.available_count < workload.target_count)
            blocker_raise(&planner->plan.blocker, BLOCKER_REPLACEMENTS,
                          "%s has %d of %d ready Pods.", record->key,
                          workload.summary.available_count, workload.target_count);
    }
}

/* A controller that stops cancels its requests. An eviction that is cancelled after the API server
 * has charged the budget leaves the Pod running, and the budget exhausted for 2 minutes. So no
 * other eviction overlaps with that of the controller's own Pod. */
static void isolate_own_eviction(struct planner *planner, const pod_vector *pods) {
    pod_vector *evictions = &planner->plan.evictions;
    uint32_t other_count = 0;
    FOR_EACH(pod, *evictions)
        if (!pod_has_name(*pod, planner->inputs->own_pod_name))
            evictions->items[other_count++] = *pod;
    if (other_count)
        evictions->count = other_count;
    FOR_EACH(pod, *pods)
        if ((*pod)->deletion && pod_has_name(*pod, planner->inputs->own_pod_name))
            evictions->count = 0;
}

struct eviction_plan eviction_plan_build(const struct eviction_inputs *inputs,
                                         const pod_vector *pods) {
    struct planner planner = {.inputs = inputs,
                              .endpoint_addresses =
                                  collect_endpoint_addresses(inputs->cluster, inputs->nodes)};
    plan_pods(&planner, pods);
    isolate_own_eviction(&planner, pods);
    if (planner.plan.blocker.reason <= BLOCKER_TERMINATING)
        check_replacements(&planner);
    if (blocker_get_effect(&planner.plan.blocker) == BLOCK_PAUSES)
        planner.plan.evictions.count = 0;
    RELEASE(planner.endpoint_addresses);
    RELEASE(planner.used_budgets);
    return planner.plan;
}

void eviction_plan_release(struct eviction_plan *plan) {
    RELEASE(plan->evictions);
    strings_release(&plan->surge_keys);
    blocker_release(&plan->blocker);
}
