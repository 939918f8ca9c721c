#include "controller/pool_cordons.h"

#include "cluster/schedulable.h"

/* Bounds the work of one decision. It is above what a worker sends until the next one. */
constexpr unsigned WRITE_LIMIT = 200;

enum node_action { NODE_NONE, NODE_CORDON, NODE_TOGGLE_DRAINED, NODE_UNCORDON, NODE_DISOWN };

/* A node that has left the pool before its batch is released. */
static bool keeps_cordon(const struct pool_model *model, const struct pool_drain *owner,
                         const struct node *node) {
    if (!owner || pool_drain_is_cancelled(owner))
        return false;
    const string_vector *pool_nodes = pool_model_get_nodes(model, owner);
    return !pool_nodes || sorted_strings_contain(pool_nodes, node->object.key) ||
           sorted_strings_contain(&owner->status.drained_nodes, node->object.key);
}

/* `is_needed` means that the active drain selects the node. */
static enum node_action choose_action(const struct pool_model *model, const struct node *node,
                                      bool is_needed) {
    const struct node_info *info = &node->info;
    if (!info->unschedulable) {
        if (is_needed)
            return NODE_CORDON;
        return info->pool_drain ? NODE_DISOWN : NODE_NONE;
    }
    if (!info->pool_drain)
        return NODE_NONE;
    const struct pool_drain *owner = object_table_find(model->drains, info->pool_drain);
    if (keeps_cordon(model, owner, node))
        return info->is_pool_drained !=
                       sorted_strings_contain(&owner->status.drained_nodes, node->object.key)
                   ? NODE_TOGGLE_DRAINED
                   : NODE_NONE;
    bool is_rolled_back = owner && owner->spec.action == POOL_ROLLBACK;
    if (info->is_pool_drained && !is_rolled_back)
        return NODE_DISOWN;
    return is_needed ? NODE_CORDON : NODE_UNCORDON;
}

static void write_action(const struct node *node, enum node_action action,
                         const struct pool_drain *active, pool_write_vector *writes) {
    const char *name = node->object.key;
    struct api_write *write =
        pool_writes_add(writes, WRITE_PATCH, &kinds[KIND_NODE], name, node->info.version);
    api_write_set_map_entry(write, "metadata.annotations", POOL_DRAINED_ANNOTATION,
                            action == NODE_TOGGLE_DRAINED && !node->info.is_pool_drained ? "true"
                                                                                         : nullptr);
    if (action == NODE_TOGGLE_DRAINED)
        return;
    const char *owner_name = action == NODE_CORDON && active ? active->object.key : nullptr;
    api_write_set_map_entry(write, "metadata.annotations", POOL_DRAIN_ANNOTATION, owner_name);
    if (action == NODE_DISOWN)
        return;
    document_set_bool(write->body, "spec.unschedulable", action == NODE_CORDON);
    write->log_message =
        format_string("%s node %s for the drain %s", owner_name ? "cordoned" : "uncordoned", name,
                      owner_name ? owner_name : node->info.pool_drain);
}

void pool_cordons_write(const struct pool_model *model, const struct pool_drain *active,
                        pool_write_vector *writes) {
    const string_vector *pool_nodes = active ? pool_model_get_nodes(model, active) : nullptr;
    if (active && !pool_nodes)
        return;
    /* If the selector has come to match every node, the remaining ones are not cordoned. */
    if (active && !cluster_has_schedulable_node_besides(model->base->cluster, pool_nodes))
        pool_nodes = nullptr;
    unsigned write_count = 0;
    FOR_EACH_OBJECT(node, node, model->base->cluster, KIND_NODE) {
        if (!node->is_listed)
            continue;
        enum node_action action =
            choose_action(model, node, sorted_strings_contain(pool_nodes, node->object.key));
        if (action == NODE_NONE)
            continue;
        write_action(node, action, active, writes);
        write_count++;
        if (write_count == WRITE_LIMIT)
            return;
    }
}

const char *pool_cordons_find_schedulable(const struct cluster *cluster,
                                          const string_vector *node_names) {
    FOR_EACH(name, *node_names) {
        const struct node *node = cluster_find(cluster, KIND_NODE, *name);
        if (!node || !node->info.unschedulable)
            return *name;
    }
    return nullptr;
}

const char *pool_cordons_find_owned(const struct cluster *cluster, const struct pool_drain *drain,
                                    enum cordon_filter filter) {
    FOR_EACH_OBJECT(node, node, cluster, KIND_NODE)
        if (node->is_listed && strings_equal(node->info.pool_drain, drain->object.key) &&
            (filter == ANY_CORDON || !node->info.is_pool_drained))
            return node->object.key;
    return nullptr;
}
