#include "pool/batches.h"

#include <sys/param.h>

struct ordered_node {
    const char *name;
    const struct zone *zone;
    bool has_cluster_dns;
};

static int compare_ordered_nodes(const void *a, const void *b) {
    const struct ordered_node *left = a, *right = b;
    if (left->has_cluster_dns != right->has_cluster_dns)
        return left->has_cluster_dns ? 1 : -1;
    if (left->zone != right->zone)
        return strcmp(left->zone ? left->zone->name : "", right->zone ? right->zone->name : "");
    return strcmp(left->name, right->name);
}

static bool runs_cluster_dns(const struct workloads *workloads, const char *node_name) {
    FOR_EACH_LINK(link, &workloads->pods_by_node, node_name) {
        const struct pod *pod = link->item;
        if (pod->is_cluster_dns && pod->owner != OWNER_NODE && pod->phase != POD_FINISHED)
            return true;
    }
    return false;
}

static unsigned get_batch_size(const struct pool_spec *spec, unsigned pool_size) {
    unsigned size = spec->batch_percent ? pool_size * spec->batch_percent / 100 : spec->batch_size;
    return MIN(MAX(size, 1), POOL_BATCH_SIZE_LIMIT);
}

node_batch_vector batches_plan(const struct cluster *cluster, const struct workloads *workloads,
                               const struct pool_spec *spec, const string_vector *node_names,
                               unsigned pool_size) {
    VECTOR(struct ordered_node) nodes = {};
    FOR_EACH(name, *node_names) {
        const struct node *node = cluster_find(cluster, KIND_NODE, *name);
        PUSH(nodes, (struct ordered_node){.name = *name,
                                          .zone = node ? node->info.zone : nullptr,
                                          .has_cluster_dns = runs_cluster_dns(workloads, *name)});
    }
    SORT(nodes, compare_ordered_nodes);

    unsigned batch_size = get_batch_size(spec, pool_size);
    node_batch_vector batches = {};
    struct node_batch *batch = nullptr;
    FOR_EACH(node, nodes) {
        if (!batch || batch->nodes.count == batch_size || batch->zone != node->zone ||
            batch->has_cluster_dns != node->has_cluster_dns) {
            PUSH(batches,
                 (struct node_batch){.zone = node->zone, .has_cluster_dns = node->has_cluster_dns});
            batch = &batches.items[batches.count - 1];
        }
        PUSH(batch->nodes, copy_string(node->name));
    }
    RELEASE(nodes);
    return batches;
}

void batches_release(node_batch_vector *batches) {
    FOR_EACH(batch, *batches)
        strings_release(&batch->nodes);
    RELEASE(*batches);
}
