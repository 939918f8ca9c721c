#include "routing/port_plan.h"

constexpr uint32_t SCANNED_CLASS_COUNT = 8;

/* A class of the plan that is being made. Its `count` is not part of the hash key. */
struct class_entry {
    struct endpoint_class class;
    uint32_t original_index; /* in the order of first occurrence */
    UT_hash_handle hh;
};

static enum hint get_node_hint(const struct endpoint_attributes *attributes) {
    if (!(attributes->flags & HAS_NODE_HINTS))
        return HINT_NONE;
    return attributes->flags & HINTED_TO_THIS_NODE ? HINT_HERE : HINT_ELSEWHERE;
}

static enum hint get_zone_hint(const struct endpoint_attributes *attributes,
                               const struct node *self) {
    FOR_EACH_IN(zone, attributes->zone_hints, attributes->zone_hint_count)
        if (*zone && *zone == self->info.zone)
            return HINT_HERE;
    return attributes->zone_hint_count ? HINT_ELSEWHERE : HINT_NONE;
}

static enum class_flags get_class_flags(const struct endpoint_attributes *attributes,
                                        const struct service_spec *spec, const struct node *self) {
    enum class_flags flags = spec->ignores_shifts ? CLASS_IGNORES_SHIFTS : 0;
    if (attributes->flags & READY)
        flags |= CLASS_READY;
    if (attributes->flags & SERVING)
        flags |= CLASS_SERVING;
    if (attributes->flags & TERMINATING)
        flags |= CLASS_TERMINATING;
    if (!self)
        return flags;
    if (attributes->node == self && (spec->internal_local || spec->external_local))
        flags |= CLASS_LOCAL;
    /* If no Node has our name, the name is wrong, and any endpoint may be local. */
    if (!attributes->node || attributes->node == self || !self->has_info)
        flags |= CLASS_MAY_HAIRPIN;
    return flags;
}

static struct endpoint_class classify_endpoint(const struct endpoint_attributes *attributes,
                                               const struct service_spec *spec,
                                               const struct routing_inputs *inputs) {
    const struct zone *zone = attributes_get_zone(attributes);
    const struct node *node = attributes->node;
    struct endpoint_class class = {.zone = zone ? zone->name : nullptr,
                                   .flags = get_class_flags(attributes, spec, inputs->self)};
    if (inputs->self) {
        class.node_hint = get_node_hint(attributes);
        class.zone_hint = get_zone_hint(attributes, inputs->self);
    }
    if (node && node != inputs->self)
        class.node_state = health_get_node_state(inputs->health, node->object.key);
    if (node && inputs->shifts->nodes) {
        const struct shift_target *target =
            shifts_find_target(inputs->shifts->nodes, node->object.key);
        class.node = target ? target->equivalent_node : nullptr;
    }
    return class;
}

static int compare_names(const char *a, const char *b) {
    return a == b ? 0 : strcmp(string_or_default(a, ""), string_or_default(b, ""));
}

static int compare_class_entries(const void *a, const void *b) {
    const struct endpoint_class *left = &((const struct class_entry *)a)->class;
    const struct endpoint_class *right = &((const struct class_entry *)b)->class;
    constexpr size_t offset = offsetof(struct endpoint_class, flags);
    int order = compare_names(left->zone, right->zone);
    if (!order)
        order = compare_names(left->node, right->node);
    return order ? order
                 : memcmp((const char *)left + offset, (const char *)right + offset,
                          sizeof(*left) - offset);
}

/* Unlike memcmp(), this does not stall on members that were just written. */
static bool is_same_class(const struct endpoint_class *a, const struct endpoint_class *b) {
    return a->zone == b->zone && a->node == b->node && a->flags == b->flags &&
           a->node_state == b->node_state && a->node_hint == b->node_hint &&
           a->zone_hint == b->zone_hint;
}

/* Most ports have a few classes. Only those after the first SCANNED_CLASS_COUNT go into `table`. */
static struct class_entry *find_or_add_class(struct planner *planner, struct class_entry **table,
                                             const struct endpoint_class *class) {
    constexpr size_t key_size = offsetof(struct endpoint_class, count);
    uint32_t count = planner->class_entries.count;
    FOR_EACH_IN(scanned, planner->class_entries.items,
                count < SCANNED_CLASS_COUNT ? count : SCANNED_CLASS_COUNT)
        if (is_same_class(&scanned->class, class))
            return scanned;
    struct class_entry *entry;
    HASH_FIND(hh, *table, class, key_size, entry);
    if (entry)
        return entry;
    entry = &planner->class_entries.items[planner->class_entries.count++];
    entry->class = *class;
    entry->original_index = count;
    if (count >= SCANNED_CLASS_COUNT)
        HASH_ADD(hh, *table, class, key_size, entry);
    return entry;
}

/* NULL if none of the Service's ejections can apply to the port. */
static const struct service_ejections *find_ejections(const struct health *health,
                                                      struct port_query query) {
    if (query.port->protocol != IPPROTO_TCP || query.service->spec->ignores_ejections)
        return nullptr;
    return ejection_set_find_service(&health->ejections, query.service->object.key);
}

static bool is_endpoint_ejected(const struct service_ejections *ejections, const struct port *port,
                                const struct port_endpoint *endpoint) {
    struct ejected_backend backend = {
        .port_name = port->name, .address = endpoint->address, .port = endpoint->port};
    return endpoint->attributes->flags & READY && service_ejections_contain(ejections, &backend);
}

static bool is_zone_aware(const port_endpoint_vector *endpoints, const struct service_spec *spec,
                          const struct routing_inputs *inputs) {
    if (spec->routing != ROUTING_DEFAULT)
        return spec->routing == ROUTING_ZONE_AWARE;
    if (!inputs->is_zone_aware_by_default)
        return false;
    FOR_EACH(endpoint, *endpoints)
        if (endpoint->attributes->zone_hint_count || endpoint->attributes->flags & HAS_NODE_HINTS)
            return false;
    return true;
}

static bool has_suspected_endpoint(const port_endpoint_vector *endpoints,
                                   const struct service_ejections *ejections,
                                   const struct port *port) {
    FOR_EACH(endpoint, *endpoints)
        if (service_ejections_contain(ejections,
                                      &(struct ejected_backend){.port_name = port->name,
                                                                .address = endpoint->address,
                                                                .port = SUSPECTED_PORT}))
            return true;
    return false;
}

/* Fills the planner's `class_entries`, and the backends with the entries' original indexes. */
static void classify_endpoints(struct planner *planner, const struct routing_inputs *inputs,
                               struct port_query query, struct backend *backends) {
    const struct service_ejections *ejections = find_ejections(inputs->health, query);
    bool prefers_own_zone = is_zone_aware(&planner->endpoints, query.service->spec, inputs);
    bool is_suspended = prefers_own_zone && ejections &&
                        has_suspected_endpoint(&planner->endpoints, ejections, query.port);
    struct class_entry *table = nullptr;
    planner->class_entries.count = 0;
    RESERVE(planner->class_entries, planner->endpoints.count); /* hashed entries must not move */
    FOR_EACH(endpoint, planner->endpoints) {
        struct endpoint_class class =
            classify_endpoint(endpoint->attributes, query.service->spec, inputs);
        if (ejections && is_endpoint_ejected(ejections, query.port, endpoint))
            class.flags |= CLASS_EJECTED;
        if (prefers_own_zone)
            class.node_hint = class.zone_hint = HINT_NONE;
        if (prefers_own_zone && !is_suspended)
            class.flags |= CLASS_ZONE_AWARE;
        struct class_entry *entry = find_or_add_class(planner, &table, &class);
        entry->class.count++;
        *backends++ = (struct backend){.address = endpoint->address,
                                       .port = endpoint->port,
                                       .class_index = entry->original_index};
    }
    HASH_CLEAR(hh, table);
}

/* Fills the planner's `classes` in an order that does not depend on the endpoints' addresses. */
static void sort_classes(struct planner *planner, struct port_plan *plan) {
    RESERVE(planner->sorted_indexes, planner->class_entries.count);
    uint32_t *sorted_indexes = planner->sorted_indexes.items;
    SORT(planner->class_entries, compare_class_entries);
    planner->classes.count = 0;
    RESERVE(planner->classes, planner->class_entries.count);
    FOR_EACH(entry, planner->class_entries) {
        sorted_indexes[entry->original_index] = planner->classes.count;
        PUSH(planner->classes, entry->class);
    }
    FOR_EACH_IN(backend, &plan->backends[0], plan->backend_count)
        backend->class_index = sorted_indexes[backend->class_index];
}

struct port_plan *port_plan_new(struct planner *planner, const struct routing_inputs *inputs,
                                struct port_query query) {
    port_endpoints_list(query, inputs->self, &planner->endpoints);
    uint32_t count = planner->endpoints.count;
    struct port_plan *plan =
        check_allocation(malloc(sizeof(*plan) + count * sizeof(struct backend)));
    *plan = (struct port_plan){.references = 1, .backend_count = count};
    classify_endpoints(planner, inputs, query, plan->backends);
    sort_classes(planner, plan);
    plan->profile = profile_acquire(&planner->pool, planner->classes.items, planner->classes.count,
                                    inputs->shifts);
    return plan;
}

struct port_plan *port_plan_retain(struct port_plan *plan) {
    plan->references++;
    return plan;
}

void port_plan_release(struct port_plan *plan) {
    if (!plan || --plan->references)
        return;
    profile_release(plan->profile);
    free(plan);
}

bool port_plans_equal(const struct port_plan *a, const struct port_plan *b) {
    return a->profile == b->profile &&
           memcmp(a->backends, b->backends, a->backend_count * sizeof(struct backend)) == 0;
}

static int compare_backends(const void *a, const void *b) {
    return backend_compare(a, b);
}

const struct backend *port_plan_find_backend(const struct port_plan *plan,
                                             const struct address *address, uint16_t port) {
    struct backend key = {.address = *address, .port = port};
    return bsearch(&key, plan->backends, plan->backend_count, sizeof(key), compare_backends);
}

void planner_release(struct planner *planner) {
    profile_pool_release(&planner->pool);
    RELEASE(planner->endpoints);
    RELEASE(planner->classes);
    RELEASE(planner->sorted_indexes);
    RELEASE(planner->class_entries);
}
