#include "pool/placement.h"

#include <math.h>

typedef VECTOR(struct node_capacity *) node_capacity_vector;
typedef VECTOR(const struct node_affinity *) affinity_vector;

/* The Pods with equal constraints, for which the nodes are filtered once. */
struct constraint_class {
    node_capacity_vector nodes;
    enum placement_failure failure;         /* of a Pod that is not placed */
    size_t cursor;                          /* the index of the node that took the last Pod */
    const resource_vector *failed_requests; /* the last that no node covered, or NULL */
    UT_hash_handle hh;
    char identity[];
};

struct replacement {
    const struct pod_demand *demand;
    struct constraint_class *class;
    double size; /* its largest share of any free resource */
};

struct simulation {
    const struct capacity *capacity;
    node_capacity_vector nodes; /* those that are schedulable */
    label_vector all_labels;    /* borrowed from `nodes`, sorted */
    struct constraint_class *classes;
};

static int compare_node_names(const void *a, const void *b) {
    return strcmp((*(struct node_capacity *const *)a)->name,
                  (*(struct node_capacity *const *)b)->name);
}

static void collect_nodes(struct simulation *simulation, resource_vector *total_free) {
    FOR_EACH_HASHED(node, simulation->capacity->nodes) {
        if (!node->is_schedulable)
            continue;
        FOR_EACH(resource, node->free)
            resource->amount = fmax(resource->amount, 0);
        resources_add(total_free, &node->free, 1);
        PUSH(simulation->nodes, node);
        APPEND(simulation->all_labels, node->labels.items, node->labels.count);
    }
    SORT(simulation->nodes, compare_node_names);
    SORT_UNIQUE(simulation->all_labels, compare_labels);
}

static bool matches_all_affinities(const affinity_vector *affinities,
                                   const struct node_capacity *node) {
    FOR_EACH(affinity, *affinities)
        if (!affinity_matches(*affinity, &node->labels))
            return false;
    return true;
}

/* There can be a class for each node of the pool, as with local volumes. The test of `all_labels`
 * spares those a pass over the nodes. */
static void filter_nodes(const struct simulation *simulation, const struct pod_demand *demand,
                         const affinity_vector *volume_affinities, struct constraint_class *class) {
    class->failure = PLACEMENT_VOLUME;
    FOR_EACH(affinity, *volume_affinities)
        if (!affinity_may_match(*affinity, &simulation->all_labels))
            return;
    if (!affinity_may_match(&demand->affinity, &simulation->all_labels)) {
        class->failure = PLACEMENT_AFFINITY;
        return;
    }
    if (!simulation->nodes.count)
        class->failure = PLACEMENT_RESOURCES;
    FOR_EACH(node, simulation->nodes) {
        enum placement_failure failure = PLACEMENT_RESOURCES;
        if (!matches_all_affinities(volume_affinities, *node))
            failure = PLACEMENT_VOLUME;
        else if (!affinity_matches(&demand->affinity, &(*node)->labels))
            failure = PLACEMENT_AFFINITY;
        else if (!tolerations_cover(&demand->tolerations, &(*node)->taints))
            failure = PLACEMENT_TAINTS;
        else
            PUSH(class->nodes, *node);
        if (failure > class->failure)
            class->failure = failure;
    }
}

static struct constraint_class *find_or_add_class(struct simulation *simulation,
                                                  const struct pod_demand *demand) {
    affinity_vector volume_affinities = {};
    AUTO(bytes_release) byte_vector identity = {};
    tolerations_append_identity(&demand->tolerations, &identity);
    affinity_append_identity(&demand->affinity, &identity);
    FOR_EACH(claim, demand->claims) {
        const struct bound_volume *volume = capacity_find_volume(simulation->capacity, *claim);
        if (!volume)
            continue;
        PUSH(volume_affinities, &volume->affinity);
        affinity_append_identity(&volume->affinity, &identity);
    }
    struct constraint_class *class;
    HASH_FIND(hh, simulation->classes, identity.items, identity.count, class);
    if (!class) {
        class = allocate_zeroed(1, sizeof(*class) + identity.count);
        memcpy(class->identity, identity.items, identity.count);
        HASH_ADD(hh, simulation->classes, identity, identity.count, class);
        filter_nodes(simulation, demand, &volume_affinities, class);
    }
    RELEASE(volume_affinities);
    return class;
}

static double compute_size(const resource_vector *requests, const resource_vector *total_free) {
    double size = 0;
    FOR_EACH(request, *requests)
        size =
            fmax(size, request->amount / fmax(resources_get_amount(total_free, request->name), 1));
    return size;
}

static int compare_replacements(const void *a, const void *b) {
    const struct replacement *left = a, *right = b;
    int order = COMPARE(left->class->nodes.count, right->class->nodes.count);
    if (!order)
        order = COMPARE(right->size, left->size);
    return order ? order : strcmp(left->demand->pod->object.key, right->demand->pod->object.key);
}

/* The search continues at the last node used, so only a nearly full cluster needs whole passes. */
static bool place_pod(struct constraint_class *class, const resource_vector *requests) {
    if (class->failed_requests && resources_cover(requests, class->failed_requests))
        return false;
    for (size_t attempt = 0; attempt < class->nodes.count; attempt++) {
        struct node_capacity *node = class->nodes.items[class->cursor];
        if (resources_cover(&node->free, requests)) {
            resources_add(&node->free, requests, -1);
            return true;
        }
        class->cursor = (class->cursor + 1) % class->nodes.count;
    }
    class->failed_requests = requests;
    return false;
}

static int compare_unplaced_pods(const void *a, const void *b) {
    return strcmp(((const struct unplaced_pod *)a)->pod->object.key,
                  ((const struct unplaced_pod *)b)->pod->object.key);
}

static void release_simulation(struct simulation *simulation) {
    FOR_EACH_HASHED(class, simulation->classes) {
        UNHASH(simulation->classes, class);
        RELEASE(class->nodes);
        free(class);
    }
    RELEASE(simulation->nodes);
    RELEASE(simulation->all_labels);
}

struct placement placement_simulate(struct capacity *capacity) {
    struct placement placement = {};
    AUTO(release_simulation) struct simulation simulation = {.capacity = capacity};
    collect_nodes(&simulation, &placement.free);
    VECTOR(struct replacement) replacements = {};
    FOR_EACH(demand, capacity->demands) {
        if (demand->pod->owner == OWNER_NONE)
            continue;
        resources_add(&placement.requested, &demand->requests, 1);
        PUSH(replacements,
             (struct replacement){.demand = demand,
                                  .class = find_or_add_class(&simulation, demand),
                                  .size = compute_size(&demand->requests, &placement.free)});
    }
    SORT(replacements, compare_replacements);
    FOR_EACH(replacement, replacements)
        if (!place_pod(replacement->class, &replacement->demand->requests))
            PUSH(placement.unplaced, (struct unplaced_pod){.pod = replacement->demand->pod,
                                                           .failure = replacement->class->failure});
    RELEASE(replacements);
    SORT(placement.unplaced, compare_unplaced_pods);
    return placement;
}

void placement_release(struct placement *placement) {
    resources_release(&placement->requested);
    resources_release(&placement->free);
    RELEASE(placement->unplaced);
}
