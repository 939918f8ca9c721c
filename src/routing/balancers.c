#include "routing/balancers.h"

static bool is_available(const struct routing_inputs *inputs, const struct node *node,
                         const struct zone *zone) {
    return health_get_node_state(inputs->health, node->object.key) == NODE_REACHABLE &&
           !shifts_cover(inputs->shifts, node, zone);
}

bool balancers_have_unshifted_endpoint(const struct routing_inputs *inputs) {
    FOR_EACH_HASHED(attributes, inputs->cluster->attribute_sets) {
        const struct node *node = attributes->node;
        if (attributes->flags & READY && node && node != inputs->self &&
            (!node->has_info || node->info.accepts_balancer_traffic) &&
            is_available(inputs, node, attributes_get_zone(attributes)))
            return true;
    }
    return false;
}

static bool is_own_node_shifted(const struct routing_inputs *inputs) {
    const struct node *self = inputs->self;
    FOR_EACH(active, *inputs->shifts)
        if (active->diverts_balancers && shift_covers(active->shift, self, self->info.zone))
            return true;
    return shifts_cover(inputs->shifts, self, self->info.zone);
}

bool balancers_should_avoid_node(const struct routing_inputs *inputs) {
    if (!is_own_node_shifted(inputs))
        return false;
    FOR_EACH_OBJECT(node, node, inputs->cluster, KIND_NODE) {
        const struct node_info *info = &node->info;
        if (node != inputs->self && info->is_ready && info->accepts_balancer_traffic &&
            !info->is_being_deleted && is_available(inputs, node, info->zone))
            return true;
    }
    return balancers_have_unshifted_endpoint(inputs);
}
