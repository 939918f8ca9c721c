#include "pool/obstacles.h"

address_vector collect_endpoint_addresses(const struct cluster *cluster,
                                          const string_vector *node_names) {
    VECTOR(const struct node *) nodes = {};
    FOR_EACH(name, *node_names)
        PUSH(nodes, cluster_find(cluster, KIND_NODE, *name));
    SORT(nodes, compare_node_pointers);
    address_vector addresses = {};
    FOR_EACH_OBJECT(slice, slice, cluster, KIND_SLICE)
        FOR_EACH(endpoint, slice->endpoints)
            if (SEARCH(nodes, &endpoint->attributes->node, compare_node_pointers))
                PUSH(addresses, endpoint->address);
    RELEASE(nodes);
    addresses_sort_unique(&addresses);
    return addresses;
}

bool pod_is_endpoint(const struct pod *pod, const address_vector *endpoint_addresses) {
    FOR_EACH(address, pod->addresses)
        if (SEARCH(*endpoint_addresses, address, compare_addresses))
            return true;
    return false;
}

enum pod_risk pod_find_risks(const struct pod *pod, const struct workload_summary *summary,
                             size_t budget_count) {
    if (pod->owner == OWNER_NODE || pod->phase == POD_FINISHED || pod->deletion)
        return 0;
    enum pod_risk risks = 0;
    if (budget_count > 1)
        risks |= RISK_SEVERAL_BUDGETS;
    if (pod->owner == OWNER_NONE)
        risks |= RISK_UNMANAGED;
    if (pod->has_empty_dir)
        risks |= RISK_LOCAL_STORAGE;
    if (pod->owner == OWNER_REPLICATED && pod_is_available(pod) && summary->desired_count == 1 &&
        summary->available_count == 1)
        risks |= RISK_SINGLE_REPLICA;
    return risks;
}

enum pod_risk pod_select_blocking_risks(enum pod_risk risks, const struct pool_spec *spec,
                                        const struct workload_summary *summary, bool is_endpoint) {
    if (spec->evicts_unmanaged_pods)
        risks &= ~RISK_UNMANAGED;
    if (spec->deletes_empty_dir_data)
        risks &= ~RISK_LOCAL_STORAGE;
    bool surges = spec->surge && summary && workload_can_surge(summary);
    if (spec->evicts_single_replicas || !is_endpoint || surges)
        risks &= ~RISK_SINGLE_REPLICA;
    return risks;
}
