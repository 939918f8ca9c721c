/* The plan of a drain, as a JSON document from which the tables are printed. */
#include "cli/pool.h"

#include "pool/batches.h"
#include "pool/forecast.h"
#include "pool/placement.h"

struct plan_inputs {
    struct pool_session *session;
    struct pool_drain drain; /* as it would be created */
    string_vector nodes;     /* sorted */
    struct workloads *workloads;
    struct capacity capacity;
};

static void release_inputs(struct plan_inputs *inputs) {
    capacity_release(&inputs->capacity);
    workloads_free(inputs->workloads);
    strings_release(&inputs->nodes);
    pool_drain_release(&inputs->drain);
}

static int fetch_objects(struct plan_inputs *inputs) {
    struct shift_session *session = &inputs->session->base;
    const struct object_sink service_sink = feed_make_sink(session->cluster, KIND_SERVICE);
    const struct object_sink slice_sink = feed_make_sink(session->cluster, KIND_SLICE);
    const struct object_sink *sinks[] = {
        &inputs->capacity.pod_sink,
        &inputs->capacity.node_sink,
        &inputs->capacity.volume_sink,
        &inputs->workloads->sinks[WORKLOAD_BUDGETS],
        &inputs->workloads->sinks[WORKLOAD_DEPLOYMENTS],
        &inputs->workloads->sinks[WORKLOAD_STATEFUL_SETS],
        &inputs->workloads->sinks[WORKLOAD_AUTOSCALERS],
        &service_sink,
        &slice_sink,
    };
    struct listing listings[COUNT_OF(sinks)];
    for (size_t index = 0; index < COUNT_OF(sinks); index++)
        listings[index] =
            (struct listing){.api = &session->api, .sink = sinks[index], .partial = true};
    int status = listing_fetch_all(listings, COUNT_OF(listings), &session->error);
    if (status == 403)
        error_prefix(&session->error, "the plan needs the role in deploy/rbac.yaml");
    return api_succeeded(status) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int64_t count_evicted_pods(const struct workloads *workloads, const string_vector *nodes) {
    int64_t count = 0;
    FOR_EACH(name, *nodes)
        FOR_EACH_LINK(link, &workloads->pods_by_node, *name)
            if (((const struct pod *)link->item)->owner != OWNER_NODE)
                count++;
    return count;
}

static void add_batches(struct plan_inputs *inputs, json_object *plan) {
    AUTO(batches_release)
    node_batch_vector batches =
        batches_plan(inputs->session->base.cluster, inputs->workloads, &inputs->drain.spec,
                     &inputs->nodes, inputs->nodes.count);
    inputs->drain.status.total_batches = batches.count;
    document_set_number(plan, "nodeCount", inputs->nodes.count);
    document_set_number(plan, "podCount", count_evicted_pods(inputs->workloads, &inputs->nodes));
    document_set_number(plan, "minimumSeconds",
                        pool_drain_estimate_remaining_time(&inputs->drain, 0) / SECOND);
    FOR_EACH(batch, batches) {
        json_object *entry = document_append(plan, "batches");
        if (batch->zone)
            document_set_string(entry, "zone", batch->zone->name);
        document_set(entry, "nodes", document_from_strings(&batch->nodes));
        document_set_number(entry, "podCount",
                            count_evicted_pods(inputs->workloads, &batch->nodes));
        document_set_bool(entry, "clusterDNS", batch->has_cluster_dns);
    }
}

static json_object *add_finding(json_object *plan, const char *list, const char *name,
                                bool is_accepted) {
    json_object *entry = document_append(plan, list);
    document_set_string(entry, "name", name);
    document_set_bool(entry, "accepted", is_accepted);
    if (!is_accepted)
        document_set_bool(plan, "risk", true);
    return entry;
}

static json_object *add_pod_risk(json_object *plan, const char *list,
                                 const struct pod_forecast *forecast, enum pod_risk risk) {
    return add_finding(plan, list, forecast->pod->object.key, !(forecast->blocking_risks & risk));
}

static void add_pod_risks(const struct workloads *workloads, const struct pod_forecast *forecast,
                          json_object *plan) {
    if (forecast->risks & RISK_SEVERAL_BUDGETS)
        document_set(add_pod_risk(plan, "podsWithSeveralBudgets", forecast, RISK_SEVERAL_BUDGETS),
                     "budgets", plan_list_pod_budgets(workloads, forecast->pod));
    if (forecast->risks & RISK_UNMANAGED)
        add_pod_risk(plan, "unmanagedPods", forecast, RISK_UNMANAGED);
    if (forecast->risks & RISK_LOCAL_STORAGE)
        add_pod_risk(plan, "emptyDirPods", forecast, RISK_LOCAL_STORAGE);
    if (forecast->risks & RISK_SINGLE_REPLICA) {
        json_object *entry = add_pod_risk(plan, "singleReplicas", forecast, RISK_SINGLE_REPLICA);
        document_set_string(entry, "workload", pod_get_workload_key(forecast->pod));
        document_set_bool(entry, "endpoint", forecast->is_endpoint);
        document_set_bool(entry, "surgeHelps", forecast->can_surge && forecast->is_endpoint);
    }
}

static void add_budget(const struct pool_spec *spec, const struct budget_forecast *forecast,
                       json_object *plan) {
    const struct budget *budget = forecast->budget;
    json_object *entry = add_finding(plan, "blockingBudgets", budget->object.key,
                                     spec->surge && forecast->is_solved_by_surge);
    document_set_number(entry, "pods", forecast->pod_count);
    document_set_number(entry, "currentHealthy", budget->current_healthy);
    document_set_number(entry, "desiredHealthy", budget->desired_healthy);
    document_set_number(entry, "expectedPods", budget->expected_pods);
    document_set_bool(entry, "blocksNow", forecast->blocks_now);
    if (forecast->blocks_at_minimum)
        document_set_number(entry, "blocksAtAutoscalerMinimum", forecast->minimum_pod_count);
    document_set_bool(entry, "surgeHelps", forecast->is_solved_by_surge);
}

static void add_forecast(const struct plan_inputs *inputs, json_object *plan) {
    pod_vector pods = {};
    FOR_EACH(demand, inputs->capacity.demands) {
        PUSH(pods, demand->pod);
        if (capacity_uses_host_path(&inputs->capacity, demand))
            add_finding(plan, "hostPathPods", demand->pod->object.key, true);
        if (demand->pod->tolerates_cordon && demand->pod->owner != OWNER_NONE)
            add_finding(plan, "podsToleratingCordon", demand->pod->object.key, true);
    }
    AUTO(forecast_release)
    struct forecast forecast = forecast_compute(inputs->session->base.cluster, inputs->workloads,
                                                &inputs->drain.spec, &inputs->nodes, &pods);
    RELEASE(pods);
    FOR_EACH(budget, forecast.budgets)
        add_budget(&inputs->drain.spec, budget, plan);
    FOR_EACH(pod, forecast.pods)
        add_pod_risks(inputs->workloads, pod, plan);
    FOR_EACH(workload, forecast.workloads) {
        json_object *entry = add_finding(plan, "unreadyWorkloads", workload->key, false);
        document_set_number(entry, "readyPods", workload->available_count);
        document_set_number(entry, "requiredPods", workload->required_count);
    }
}

static int compare_resource_names(const void *a, const void *b) {
    return strcmp(((const struct resource_amount *)a)->name,
                  ((const struct resource_amount *)b)->name);
}

static void add_placement(struct capacity *capacity, json_object *plan) {
    static const char *const lists[PLACEMENT_FAILURE_COUNT] = {
        [PLACEMENT_VOLUME] = "podsWithBoundVolumes",
        [PLACEMENT_AFFINITY] = "podsWithoutMatchingNode",
        [PLACEMENT_TAINTS] = "podsWithoutToleration",
        [PLACEMENT_RESOURCES] = "podsWithoutRoom"};
    AUTO(placement_release) struct placement placement = placement_simulate(capacity);
    FOR_EACH(unplaced, placement.unplaced)
        add_finding(plan, lists[unplaced->failure], unplaced->pod->object.key, false);
    SORT(placement.requested, compare_resource_names);
    FOR_EACH(resource, placement.requested) {
        json_object *entry = document_append(plan, "resources");
        document_set_string(entry, "name", resource->name);
        document_set_number(entry, "requested", resources_round_amount(resource->amount));
        document_set_number(
            entry, "free",
            resources_round_amount(resources_get_amount(&placement.free, resource->name)));
    }
}

/* Plans the ZoneShift of the last step. */
static int add_traffic(const struct plan_inputs *inputs, json_object *plan) {
    struct shift_session *session = &inputs->session->base;
    AUTO_JSON json_object *object = check_allocation(json_object_new_object());
    document_set_string(object, "metadata.name", PLANNED_SHIFT_NAME);
    document_set_string(object, "spec.expiresAt", timestamp_to_string(session->now + HOUR).text);
    document_set(object, "spec.nodes", document_from_strings(&inputs->nodes));
    const struct shift *shift;
    if (shift_session_add(session, object, &shift) != EXIT_SUCCESS)
        return EXIT_FAILURE;
    json_object *traffic = plan_make_traffic(session, shift);
    cluster_remove(session->cluster, KIND_SHIFT, PLANNED_SHIFT_NAME);
    document_set(plan, "traffic", traffic);
    return EXIT_SUCCESS;
}

/* The Ready nodes that do not answer the controller would not confirm the shifts. */
static void add_silent_nodes(const struct plan_inputs *inputs, json_object *plan) {
    AUTO_JSON json_object *survey = shift_read_agent_survey(&inputs->session->base);
    int64_t count = document_get_number(survey, "unknownCount");
    bool is_accepted = count <= inputs->drain.spec.max_unconfirmed_nodes;
    document_set_number(plan, "silentNodes.count", count);
    document_set_bool(plan, "silentNodes.accepted", is_accepted);
    if (!is_accepted)
        document_set_bool(plan, "risk", true);
}

static void add_preconditions(const struct plan_inputs *inputs, json_object *plan) {
    struct pool_session *session = inputs->session;
    pool_add_controller_presence(session, plan);
    add_silent_nodes(inputs, plan);
    FOR_EACH_ENTRY(pool_drain, drain, &session->drains) {
        if (pool_phase_is_final(drain->status.phase))
            continue;
        json_object *entry = add_finding(plan, "otherDrains", drain->object.key, true);
        document_set_string(entry, "phase", pool_phase_names[drain->status.phase]);
    }
    FOR_EACH(active, session->base.active_shifts)
        if (shift_blocks_pool_drain(active->shift, &inputs->nodes))
            add_finding(plan, "zoneShifts", active->name, true);
}

static json_object *create_empty_plan(const struct pool_session *session) {
    json_object *plan = check_allocation(json_object_new_object());
    document_set_string(plan, "selector", session->selector);
    document_set_bool(plan, "risk", false);
    document_set(plan, "resources", json_object_new_array());
    FOR_EACH_IN(type, pool_finding_types, POOL_FINDING_TYPE_COUNT)
        document_set(plan, type->list, json_object_new_array());
    return plan;
}

int pool_plan_make(struct pool_session *session, json_object **result) {
    AUTO(release_inputs)
    struct plan_inputs inputs = {.session = session,
                                 .workloads = workloads_new((struct callback){})};
    AUTO_JSON json_object *object = pool_build_object(session, "planned");
    pool_drain_decode(&inputs.drain, object);
    capacity_init(&inputs.capacity, session->base.cluster, inputs.workloads, &inputs.nodes);
    int status = pool_list_nodes(session, &inputs.nodes);
    if (status == EXIT_SUCCESS)
        status = fetch_objects(&inputs);
    if (status == EXIT_SUCCESS)
        status = pool_check_remaining_nodes(session, &inputs.nodes);
    if (status != EXIT_SUCCESS)
        return status;
    AUTO_JSON json_object *plan = create_empty_plan(session);
    add_batches(&inputs, plan);
    add_forecast(&inputs, plan);
    add_placement(&inputs.capacity, plan);
    add_preconditions(&inputs, plan);
    status = add_traffic(&inputs, plan);
    if (status == EXIT_SUCCESS)
        *result = TAKE(plan);
    return status;
}
