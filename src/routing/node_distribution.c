#include "routing/node_distribution.h"

static int compare_zones(const void *a, const void *b) {
    return COMPARE((uintptr_t)((const struct zone_node_count *)a)->zone,
                   (uintptr_t)((const struct zone_node_count *)b)->zone);
}

/* A large cluster's agents read a drained Node once more, but do not see its later deletion. */
static bool is_drained(const struct node *node) {
    return (node->info.unschedulable || node->info.is_being_deleted) && !node->attribute_sets;
}

static bool can_have_clients(const struct routing_inputs *inputs, const struct node *node) {
    if (node == inputs->self)
        return true;
    return node->is_listed && node->info.is_ready && !is_drained(node) &&
           (!inputs->health->unreachable_count ||
            health_get_node_state(inputs->health, node->object.key) == NODE_REACHABLE);
}

static void count_node(struct node_distribution *distribution, const char *zone) {
    struct zone_node_count key = {.zone = zone, .node_count = 1};
    struct zone_node_count *entry = SEARCH(distribution->zones, &key, compare_zones);
    distribution->node_count++;
    if (entry) {
        entry->node_count++;
    } else {
        PUSH(distribution->zones, key);
        SORT(distribution->zones, compare_zones);
    }
}

static bool distributions_equal(const struct node_distribution *a,
                                const struct node_distribution *b) {
    return a->own_zone == b->own_zone && a->zones.count == b->zones.count &&
           (!a->zones.count ||
            memcmp(a->zones.items, b->zones.items, a->zones.count * sizeof(*a->zones.items)) == 0);
}

bool node_distribution_update(struct node_distribution *distribution,
                              const struct routing_inputs *inputs) {
    struct node_distribution updated = {.nodes_version = inputs->cluster->nodes_version,
                                        .health_version = inputs->health->state_version};
    if (!inputs->self || (updated.nodes_version == distribution->nodes_version &&
                          updated.health_version == distribution->health_version))
        return false;
    updated.own_zone = inputs->self->info.zone ? inputs->self->info.zone->name : nullptr;
    FOR_EACH_OBJECT(node, node, inputs->cluster, KIND_NODE)
        if (node->info.zone && can_have_clients(inputs, node))
            count_node(&updated, node->info.zone->name);
    bool has_changed = !distributions_equal(distribution, &updated);
    node_distribution_release(distribution);
    *distribution = updated;
    return has_changed;
}

double node_distribution_get_share(const struct node_distribution *distribution, const char *zone) {
    const struct zone_node_count *entry =
        SEARCH(distribution->zones, &(struct zone_node_count){.zone = zone}, compare_zones);
    return entry ? (double)entry->node_count / (double)distribution->node_count : 0;
}

void node_distribution_release(struct node_distribution *distribution) {
    RELEASE(distribution->zones);
}
