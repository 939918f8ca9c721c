#include "cluster/schedulable.h"

/* Whether the node would accept Pods without the cordons of shifts. */
static bool is_schedulable(const struct node *node) {
    const struct node_info *info = &node->info;
    return node->is_listed && info->is_ready && !info->is_being_deleted &&
           (!info->unschedulable || info->cordoned_by_us);
}

static bool has_general_purpose_node(const struct cluster *cluster) {
    FOR_EACH_OBJECT(node, node, cluster, KIND_NODE)
        if (node->is_listed && !node->info.is_dedicated)
            return true;
    return false;
}

bool cluster_keeps_schedulable_node(const struct cluster *cluster, node_predicate *is_cordoned,
                                    const void *context) {
    bool ignores_dedicated = has_general_purpose_node(cluster);
    FOR_EACH_OBJECT(node, node, cluster, KIND_NODE) {
        if (ignores_dedicated && node->info.is_dedicated)
            continue;
        if (is_schedulable(node) && !is_cordoned(context, node))
            return true;
    }
    return false;
}

static bool is_node_named(const void *sorted_names, const struct node *node) {
    return sorted_strings_contain(sorted_names, node->object.key);
}

bool cluster_has_schedulable_node_besides(const struct cluster *cluster,
                                          const string_vector *sorted_names) {
    return cluster_keeps_schedulable_node(cluster, is_node_named, sorted_names);
}
