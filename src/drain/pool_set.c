#include "drain/pool_set.h"

constexpr uint8_t MIN_OWN_POOL_SIZE = 8;
constexpr size_t CLIENT_COUNTER_COUNT = 1 << 18;
constexpr size_t SEEN_BIT_COUNT = 1 << 22;
constexpr uint32_t MAX_POOL_COUNT = 16384;
constexpr uint32_t MAX_CANDIDATE_COUNT = 131072;

struct balanced_port {
    const struct port_plan *plan;
    const struct service *service;
    const struct rebalance_target *target;
};

static struct pool_entry *find_entry(const struct pool_set *set, const struct pool_key *key) {
    struct pool_entry *entry;
    HASH_FIND(hh, set->entries, key, sizeof(*key), entry);
    return entry;
}

/* NULL beyond MAX_POOL_COUNT. */
static struct pool_entry *add_entry(struct pool_set *set, const struct pool_key *key) {
    if (HASH_COUNT(set->entries) == MAX_POOL_COUNT)
        return nullptr;
    struct pool_entry *entry = NEW(struct pool_entry);
    *entry = (struct pool_entry){
        .key = *key, .is_new = true, .pool.rounding = usec_to_seconds(get_random_below(SECOND))};
    HASH_ADD(hh, set->entries, key, sizeof(*key), entry);
    return entry;
}

static struct pool_entry *find_or_add_entry(struct pool_set *set, const struct frontend *frontend,
                                            const struct address *client) {
    struct pool_key own_key = {.frontend = *frontend, .client = *client},
                    shared_key = {.frontend = *frontend};
    struct pool_entry *entry = find_entry(set, &own_key);
    if (entry)
        return entry;
    if (!set->client_counts)
        set->client_counts = allocate_zeroed(CLIENT_COUNTER_COUNT, sizeof(*set->client_counts));
    uint8_t *count =
        &set->client_counts[hash_bytes(&own_key, sizeof(own_key)) % CLIENT_COUNTER_COUNT];
    entry = find_entry(set, &shared_key);
    if (*count + 1 < MIN_OWN_POOL_SIZE) {
        (*count)++;
        return entry ? entry : add_entry(set, &shared_key);
    }
    /* The shared pool has counted this client's first connections. */
    if (entry)
        entry->is_new = true;
    return add_entry(set, &own_key);
}

static bool is_target_node(const struct rebalance_target *target, const struct node *node) {
    return node && SEARCH(target->nodes, &node->object.key, compare_strings);
}

static bool is_in_target(struct balanced_port port, const struct backend *backend) {
    if (port.target->zone)
        return port_plan_get_class(port.plan, backend)->zone == port.target->zone;
    struct address address = backend->address;
    const struct endpoint_attributes *attributes = service_find_endpoint(port.service, &address);
    return attributes && is_target_node(port.target, attributes->node);
}

static struct pool_group *get_group(struct pool *pool, struct balanced_port port,
                                    const struct backend *backend) {
    return pool_find_or_add_group(pool, port_plan_get_class(port.plan, backend)->zone,
                                  is_in_target(port, backend));
}

/* Zone-aware routing and partial shifts make the endpoints' weights differ. */
static void sum_weights(struct pool *pool, struct balanced_port port) {
    FOR_EACH_IN(backend, &port.plan->backends[0], port.plan->backend_count)
        if (port_plan_get_state(port.plan, backend)->sets & CLUSTER_SET)
            get_group(pool, port, backend)->weight +=
                profile_get_endpoint_share(port.plan->profile, backend->class_index);
}

/* Whether a reconnect would be spread over ready backends that nothing excludes. */
static bool is_balanced_at_random(const struct frontend_state *state,
                                  const struct backend *backend) {
    const struct port_plan *plan = state->layout->plan;
    return state->sets == CLUSTER_SET && !state->record_affinity &&
           port_plan_get_state(plan, backend)->priority == PRIORITY_READY &&
           !(port_plan_get_class(plan, backend)->flags & CLASS_IGNORES_SHIFTS);
}

/* Returns whether the last round saw the connection too. */
static bool record_seen(struct pool_set *set, const struct connection_key *key) {
    size_t bit = hash_bytes(key, sizeof(*key)) % SEEN_BIT_COUNT;
    uint8_t mask = 1U << bit % 8;
    if (!set->seen)
        set->seen = allocate_zeroed(SEEN_BIT_COUNT / 8, 1);
    set->seen[bit / 8] |= mask;
    return set->previously_seen && set->previously_seen[bit / 8] & mask;
}

/* A connection that is new in this round is no candidate: it may carry a single request. */
static void add_connection(struct pool_set *set, struct pool_group *group,
                           const struct flow *flow) {
    struct connection_key key = flow_get_connection_key(flow);
    group->connection_count++;
    if (record_seen(set, &key) && set->candidate_count < MAX_CANDIDATE_COUNT) {
        set->candidate_count++;
        PUSH(group->candidates, key);
    }
}

static bool add_translated_flow(struct pool_set *set, const struct flow_inputs *inputs,
                                const struct rebalance_target *target, const struct flow *flow) {
    const struct backend *backend;
    const struct installed_frontend *installed = flow_find_frontend(inputs, flow, &backend);
    if (!installed || !is_balanced_at_random(&installed->state, backend))
        return false;
    const struct route *route = route_table_find(&inputs->router->routes, &installed->frontend);
    struct pool_entry *entry =
        route ? find_or_add_entry(set, &installed->frontend, &flow->client) : nullptr;
    if (!entry)
        return false;
    struct balanced_port port = {.plan = installed->state.layout->plan,
                                 .service = route->service->service,
                                 .target = target};
    if (!entry->pool.groups.count)
        sum_weights(&entry->pool, port);
    if (pool_get_target_share(&entry->pool) <= 0)
        return false;
    add_connection(set, get_group(&entry->pool, port, backend), flow);
    return true;
}

/* One client's direct connections to the endpoints of one Service. */
struct direct_pool {
    const struct flow_inputs *inputs;
    const struct rebalance_target *target;
    const struct service *service;
    bool is_from_host;
};

/* Whether the slices offer the endpoint to a reconnect, and nothing else excludes it. The host's
 * connections to its own Pods are exempt, as in a drain. */
static bool is_direct_backend(const struct direct_pool *direct,
                              const struct endpoint_attributes *attributes) {
    const struct routing_inputs *routing = direct->inputs->routing;
    const char *node = attributes->node ? attributes->node->object.key : "";
    return (attributes->flags & (READY | MARKED)) == READY &&
           !(direct->is_from_host && strings_equal(node, routing->cluster->self->object.key)) &&
           health_get_node_state(routing->health, node) == NODE_REACHABLE &&
           !shifts_cover(routing->shifts, attributes->node,
                         cluster_get_endpoint_zone(routing->cluster, attributes));
}

static struct pool_group *get_direct_group(struct pool *pool, const struct direct_pool *direct,
                                           const struct endpoint_attributes *attributes) {
    const struct rebalance_target *target = direct->target;
    const struct zone *zone =
        cluster_get_endpoint_zone(direct->inputs->routing->cluster, attributes);
    const char *zone_name = zone ? zone->name : nullptr;
    return pool_find_or_add_group(pool, zone_name,
                                  target->zone ? zone_name == target->zone
                                               : is_target_node(target, attributes->node));
}

static void sum_direct_weights(struct pool *pool, const struct direct_pool *direct,
                               enum family family) {
    for (const struct slice *slice = direct->service->slices; slice; slice = slice->next)
        FOR_EACH(endpoint, slice->endpoints)
            if (slice->family == family && is_direct_backend(direct, endpoint->attributes))
                get_direct_group(pool, direct, endpoint->attributes)->weight++;
}

static bool add_direct_connection(struct pool_set *set, const struct direct_pool *direct,
                                  const struct pool_key *key,
                                  const struct endpoint_attributes *attributes,
                                  const struct flow *flow) {
    struct pool_entry *entry = find_entry(set, key);
    if (!entry)
        entry = add_entry(set, key);
    if (!entry || !is_direct_backend(direct, attributes))
        return false;
    if (!entry->pool.groups.count)
        sum_direct_weights(&entry->pool, direct, address_get_family(&flow->backend));
    if (pool_get_target_share(&entry->pool) <= 0)
        return false;
    add_connection(set, get_direct_group(&entry->pool, direct, attributes), flow);
    return true;
}

static const struct service *find_service(const struct flow_inputs *inputs, const char *key) {
    const struct service *service =
        inputs->headless ? cluster_find(inputs->headless, KIND_SERVICE, key) : nullptr;
    return service ? service : cluster_find(inputs->routing->cluster, KIND_SERVICE, key);
}

static bool add_direct_flow(struct pool_set *set, const struct flow_inputs *inputs,
                            const struct rebalance_target *target, const struct flow *flow) {
    size_t count;
    const struct direct_service *services =
        direct_clients_find(inputs->direct_clients, &flow->client, &count);
    FOR_EACH_IN(used, services, count) {
        const struct service *service = used->first_backend.port == flow->backend_port
                                            ? find_service(inputs, used->key)
                                            : nullptr;
        const struct endpoint_attributes *attributes =
            service ? service_find_endpoint(service, &flow->backend) : nullptr;
        if (!attributes)
            continue;
        struct direct_pool direct = {.inputs = inputs,
                                     .target = target,
                                     .service = service,
                                     .is_from_host =
                                         addresses_contain(inputs->host_addresses, &flow->client)};
        struct pool_key key = {.frontend = used->first_backend, .client = flow->client};
        return add_direct_connection(set, &direct, &key, attributes, flow);
    }
    return false;
}

bool pool_set_add_flow(struct pool_set *set, const struct flow_inputs *inputs,
                       const struct rebalance_target *target, const struct flow *flow) {
    if (flow->is_translated)
        return add_translated_flow(set, inputs, target, flow);
    return flow->zone == 0 && add_direct_flow(set, inputs, target, flow);
}

static void remove_entry(struct pool_set *set, struct pool_entry *entry) {
    UNHASH(set->entries, entry);
    pool_clear_round(&entry->pool);
    free(entry);
}

void pool_set_clear_round(struct pool_set *set) {
    FOR_EACH_HASHED(entry, set->entries) {
        /* A pool with resets keeps its history, which bounds them. */
        if (!entry->pool.groups.count && !entry->pool.reset_count) {
            remove_entry(set, entry);
            continue;
        }
        entry->is_new = false;
        pool_clear_round(&entry->pool);
    }
    free(TAKE(set->client_counts));
    set->candidate_count = 0;
    free(set->previously_seen);
    set->previously_seen = TAKE(set->seen);
}

void pool_set_release(struct pool_set *set) {
    FOR_EACH_HASHED(entry, set->entries)
        remove_entry(set, entry);
    pool_set_clear_round(set);
    free(TAKE(set->previously_seen));
}
