/* What would block the drain of a shift's target: PodDisruptionBudgets that allow no disruption now
 * and cover a Pod which the drain would evict, and such Pods with several budgets. Only the Pods of
 * budgets that may do either are listed. */
#include "cli/shift.h"

static void append_requirement(byte_vector *selector, const struct label_requirement *requirement) {
    bool is_negated = requirement->relation == LABEL_NOT_IN;
    if (!requirement->values.count) {
        append_string(selector, ",%s%s", is_negated ? "!" : "", requirement->key);
        return;
    }
    append_string(selector, ",%s %s (", requirement->key, is_negated ? "notin" : "in");
    FOR_EACH(value, requirement->values)
        append_string(selector, "%s%s", value == requirement->values.items ? "" : ",", *value);
    append_string(selector, ")");
}

static int list_budget_pods(struct shift_session *session, struct workloads *workloads,
                            const struct budget *budget) {
    AUTO(bytes_release) byte_vector selector = {};
    FOR_EACH(requirement, budget->selector)
        append_requirement(&selector, requirement);
    AUTO_FREE char *escaped = url_escape(selector.count ? selector.items + 1 : "");
    AUTO_FREE char *query = format_string("labelSelector=%s", escaped);
    AUTO_FREE char *collection = format_string("namespaces/%s/pods", budget->namespace);
    struct kind_info info = workload_kinds[WORKLOAD_PODS];
    info.plural = collection;
    struct object_sink sink = object_table_make_sink(&workloads->tables[WORKLOAD_PODS], &info);
    struct listing listing = {.api = &session->api, .sink = &sink, .query = query, .partial = true};
    return api_succeeded(listing_fetch_all(&listing, 1, &session->error)) ? EXIT_SUCCESS
                                                                          : EXIT_FAILURE;
}

static bool have_conflicting_labels(const struct budget *budget, const struct budget *other) {
    FOR_EACH(left, budget->selector)
        FOR_EACH(right, other->selector)
            if (left->key == right->key && requirement_is_equality(left) &&
                requirement_is_equality(right) && *left->values.items != *right->values.items)
                return true;
    return false;
}

/* Most budgets of a namespace differ in the value of a label, which saves listing their Pods. */
static bool may_share_pods(const struct workloads *workloads, const struct budget *budget) {
    FOR_EACH_ENTRY(budget, other, &workloads->tables[WORKLOAD_BUDGETS])
        if (other != budget && other->namespace == budget->namespace &&
            !have_conflicting_labels(budget, other))
            return true;
    return false;
}

static int list_budgets_and_pods(struct shift_session *session, struct workloads *workloads) {
    struct listing listing = {.api = &session->api, .sink = &workloads->sinks[WORKLOAD_BUDGETS]};
    if (!api_succeeded(listing_fetch_all(&listing, 1, &session->error)))
        return EXIT_FAILURE;
    FOR_EACH_ENTRY(budget, budget, &workloads->tables[WORKLOAD_BUDGETS])
        if (budget->namespace &&
            (!budget->disruptions_allowed || may_share_pods(workloads, budget)) &&
            list_budget_pods(session, workloads, budget) != EXIT_SUCCESS)
            return EXIT_FAILURE;
    return EXIT_SUCCESS;
}

json_object *plan_list_pod_budgets(const struct workloads *workloads, const struct pod *pod) {
    budget_vector budgets = {};
    budgets_find_for_pod(workloads, pod, &budgets);
    json_object *keys = check_allocation(json_object_new_array());
    FOR_EACH(budget, budgets)
        json_object_array_add(keys,
                              check_allocation(json_object_new_string((*budget)->object.key)));
    RELEASE(budgets);
    return keys;
}

static bool is_on_target(const struct shift_session *session, const struct shift *shift,
                         const struct pod *pod) {
    const struct node *node =
        cluster_find(session->cluster, KIND_NODE, string_or_default(pod_get_node_name(pod), ""));
    return node && shift_covers(shift, node, node->info.zone);
}

/* `blocking` has a budget once for each Pod that it blocks. */
static void add_blocking_budgets(budget_vector *blocking, json_object *plan) {
    SORT(*blocking, compare_budgets);
    json_object *entry = nullptr;
    FOR_EACH(budget, *blocking) {
        if (!entry || *budget != budget[-1]) {
            entry = document_append(plan, "blockingBudgets");
            document_set_string(entry, "name", (*budget)->object.key);
        }
        document_set_number(entry, "pods", document_get_number(entry, "pods") + 1);
    }
}

static void add_findings(const struct shift_session *session, const struct shift *shift,
                         const struct workloads *workloads, json_object *plan) {
    budget_vector budgets = {}, blocking = {};
    document_set(plan, "blockingBudgets", json_object_new_array());
    document_set(plan, "podsWithSeveralBudgets", json_object_new_array());
    FOR_EACH_ENTRY(pod, pod, &workloads->tables[WORKLOAD_PODS]) {
        if (pod->owner == OWNER_NODE || !is_on_target(session, shift, pod))
            continue;
        budgets.count = 0;
        budgets_find_for_pod(workloads, pod, &budgets);
        FOR_EACH(budget, budgets)
            if (budget_blocks_eviction(*budget, pod, 0))
                PUSH(blocking, *budget);
        if (budgets.count < 2)
            continue;
        json_object *entry = document_append(plan, "podsWithSeveralBudgets");
        document_set_string(entry, "name", pod->object.key);
        document_set(entry, "budgets", plan_list_pod_budgets(workloads, pod));
    }
    add_blocking_budgets(&blocking, plan);
    RELEASE(budgets);
    RELEASE(blocking);
}

int plan_add_budgets(struct shift_session *session, const struct shift *shift, json_object *plan) {
    struct workloads *workloads = workloads_new((struct callback){});
    int status = list_budgets_and_pods(session, workloads);
    if (status == EXIT_SUCCESS)
        add_findings(session, shift, workloads, plan);
    workloads_free(workloads);
    return status;
}
