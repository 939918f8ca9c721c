#include "routing/client_zones.h"

#include "routing/port_plan.h"

/* An endpoint with a node hint. The hint is taken to name its own node, which is the only kind that
 * the EndpointSlice controller writes. */
struct hinted_endpoint {
    const struct node *node;
    size_t index; /* in the plan's backends */
};

/* Adds up the traffic that the Nodes of one zone send to each backend of `plan`. */
struct load_model {
    const struct port_plan *plan;
    const shift_set *shifts;
    double node_load;                  /* what one Node sends in total */
    double *class_loads;               /* for each endpoint of a class */
    double *endpoint_loads;            /* in addition to the load of its class */
    VECTOR(struct profile *) profiles; /* retained, because most Nodes of a zone share one */
};

/* One class of the plan as one Node sees it: the endpoints that are hinted to it, and the rest. */
struct split_class {
    uint32_t hinted_count;
    uint32_t hinted_index, other_index; /* in that Node's profile */
    double other_load;
};

void client_zones_list(const struct cluster *cluster, client_zone_vector *zones) {
    FOR_EACH_OBJECT(node, node, cluster, KIND_NODE) {
        if (!node->has_info)
            continue;
        size_t index = 0;
        while (index < zones->count &&
               zones->items[index].representative->info.zone != node->info.zone)
            index++;
        if (index == zones->count)
            PUSH(*zones, (struct client_zone){.representative = node});
        /* An agent counts its own node even if that is not Ready. */
        if (node->info.is_ready)
            zones->items[index].representative = node;
        zones->items[index].node_count++;
    }
    FOR_EACH(zone, *zones)
        node_distribution_update(&zone->distribution,
                                 &(struct routing_inputs){.cluster = cluster,
                                                          .health = &(struct health){},
                                                          .self = zone->representative});
}

/* Fills the indexes of `splits`, which has an element for each class of the plan. */
static struct profile *acquire_split_profile(const struct load_model *model,
                                             struct split_class *splits) {
    const struct profile *shared = model->plan->profile;
    AUTO_FREE struct endpoint_class *classes =
        allocate_zeroed(2 * (size_t)shared->class_count, sizeof(*classes));
    uint32_t class_count = 0;
    for (size_t index = 0; index < shared->class_count; index++) {
        struct split_class *split = &splits[index];
        struct endpoint_class class = shared->classes[index];
        class.count -= split->hinted_count;
        split->other_index = class_count;
        if (class.count)
            classes[class_count++] = class;
        class.count = split->hinted_count;
        class.node_hint = HINT_HERE;
        split->hinted_index = class_count;
        if (class.count)
            classes[class_count++] = class;
    }
    return profile_acquire(shared->pool, classes, class_count, model->shifts);
}

/* Routes the one Node that `hinted` name. The cost does not depend on the size of the Service. */
static void add_hinted_node_load(struct load_model *model, const struct hinted_endpoint *hinted,
                                 size_t hinted_count) {
    const struct port_plan *plan = model->plan;
    AUTO_FREE struct split_class *splits =
        allocate_zeroed(plan->profile->class_count, sizeof(*splits));
    FOR_EACH_IN(endpoint, hinted, hinted_count)
        splits[plan->backends[endpoint->index].class_index].hinted_count++;
    struct profile *profile = acquire_split_profile(model, splits);
    for (size_t index = 0; index < plan->profile->class_count; index++) {
        struct split_class *split = &splits[index];
        if (split->other_index != split->hinted_index)
            split->other_load =
                model->node_load * profile_get_endpoint_share(profile, split->other_index);
        model->class_loads[index] += split->other_load;
    }
    FOR_EACH_IN(endpoint, hinted, hinted_count) {
        const struct split_class *split = &splits[plan->backends[endpoint->index].class_index];
        model->endpoint_loads[endpoint->index] +=
            model->node_load * profile_get_endpoint_share(profile, split->hinted_index) -
            split->other_load;
    }
    PUSH(model->profiles, profile);
}

static int compare_hinted_endpoints(const void *a, const void *b) {
    return compare_node_pointers(&((const struct hinted_endpoint *)a)->node,
                                 &((const struct hinted_endpoint *)b)->node);
}

/* Returns the number of Nodes in `zone` that some endpoint is hinted to. */
static size_t add_hinted_loads(struct load_model *model, const port_endpoint_vector *endpoints,
                               const struct zone *zone) {
    VECTOR(struct hinted_endpoint) hinted = {};
    for (size_t index = 0; index < endpoints->count; index++) {
        const struct node *node = endpoints->items[index].attributes->node;
        const struct endpoint_class *class =
            port_plan_get_class(model->plan, &model->plan->backends[index]);
        if (class->node_hint != HINT_NONE && node && node->has_info && node->info.zone == zone)
            PUSH(hinted, (struct hinted_endpoint){.node = node, .index = index});
    }
    SORT(hinted, compare_hinted_endpoints);
    size_t node_count = 0;
    for (size_t first = 0, end = 0; first < hinted.count; first = end) {
        while (end < hinted.count && hinted.items[end].node == hinted.items[first].node)
            end++;
        add_hinted_node_load(model, &hinted.items[first], end - first);
        node_count++;
    }
    FOR_EACH(profile, model->profiles)
        profile_release(*profile);
    RELEASE(model->profiles);
    RELEASE(hinted);
    return node_count;
}

static void add_zone_load(const struct client_zone *zone, struct port_query query,
                          const shift_set *shifts, double node_load, double *loads) {
    struct planner planner = {.pool.nodes = zone->distribution}; /* borrowed */
    struct routing_inputs inputs = {
        .health = &(struct health){}, .shifts = shifts, .self = zone->representative};
    struct port_plan *plan = port_plan_new(&planner, &inputs, query);
    AUTO_FREE double *class_loads = allocate_zeroed(plan->profile->class_count, sizeof(double));
    struct load_model model = {.plan = plan,
                               .shifts = shifts,
                               .node_load = node_load,
                               .class_loads = class_loads,
                               .endpoint_loads = loads};
    size_t hinted_node_count =
        add_hinted_loads(&model, &planner.endpoints, zone->representative->info.zone);
    assert(hinted_node_count <= zone->node_count);
    double other_load = (double)(zone->node_count - hinted_node_count) * node_load;
    for (size_t index = 0; index < plan->backend_count; index++) {
        uint32_t class_index = plan->backends[index].class_index;
        loads[index] += class_loads[class_index] +
                        other_load * profile_get_endpoint_share(plan->profile, class_index);
    }
    port_plan_release(plan);
    planner.pool.nodes = (struct node_distribution){};
    planner_release(&planner);
}

void client_zones_add_loads(const client_zone_vector *zones, struct port_query query,
                            const shift_set *shifts, double *loads) {
    size_t node_count = 0;
    FOR_EACH(zone, *zones)
        node_count += zone->node_count;
    FOR_EACH(zone, *zones)
        add_zone_load(zone, query, shifts, 1 / (double)node_count, loads);
}

void client_zones_release(client_zone_vector *zones) {
    FOR_EACH(zone, *zones)
        node_distribution_release(&zone->distribution);
    RELEASE(*zones);
}
