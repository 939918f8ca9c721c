#include "health/destinations.h"

constexpr unsigned MAX_DESTINATION_COUNT = 1 << 16;
/* For addresses that are not known to be endpoints in use. */
constexpr unsigned MAX_SPECULATIVE_COUNT = MAX_DESTINATION_COUNT / 2;
/* The time between two searches of all slices, as a multiple of the duration of one. */
constexpr int SEARCH_COOLDOWN_FACTOR = 200;

static size_t get_prefix_index(const struct address *address) {
    enum family family = address_get_family(address);
    return hash_bytes(address_get_wire_bytes(address, family), family == IPV4 ? 2 : 6) %
           PREFIX_FILTER_SIZE;
}

static struct destination *find_destination(const struct destinations *destinations,
                                            const struct address *address) {
    struct destination *destination;
    HASH_FIND(hh, destinations->table, address, sizeof(*address), destination);
    return destination;
}

/* Returns NULL if the table has `max_count` entries. */
static struct destination *add_destination(struct destinations *destinations,
                                           const struct address *address, unsigned max_count) {
    if (HASH_COUNT(destinations->table) >= max_count)
        return nullptr;
    struct destination *destination = NEW(struct destination);
    destination->address = *address;
    HASH_ADD(hh, destinations->table, address, sizeof(destination->address), destination);
    return destination;
}

static void set_node(struct destination *destination, struct monitored_node *node) {
    if (destination->node == node)
        return;
    if (destination->node)
        destination->node->references--;
    if (node)
        node->references++;
    destination->node = node;
    RELEASE(destination->ports);
}

static void add_port(struct destination *destination, uint16_t port, uint16_t protocol) {
    if (!destination->node || protocol != IPPROTO_TCP)
        return;
    FOR_EACH(known_port, destination->ports)
        if (*known_port == port)
            return;
    PUSH(destination->ports, port);
}

static struct destination *add_flow_backend(struct destinations *destinations,
                                            const struct flow *flow) {
    if (!destinations->prefix_filter[get_prefix_index(&flow->backend)])
        return nullptr;
    const struct node *node = flow->is_translated
                                  ? destinations->find_backend_node(destinations->context, flow)
                                  : nullptr;
    struct destination *destination = add_destination(
        destinations, &flow->backend, node ? MAX_DESTINATION_COUNT : MAX_SPECULATIVE_COUNT);
    if (destination && node)
        set_node(destination, monitored_nodes_find_or_add(destinations->nodes, node->object.key));
    else if (destination)
        destinations->has_unresolved = true;
    return destination;
}

static struct destination *use_destination(struct destinations *destinations,
                                           const struct flow *flow, usec now) {
    struct destination *destination = find_destination(destinations, &flow->backend);
    if (!destination)
        destination = add_flow_backend(destinations, flow);
    if (!destination)
        return nullptr;
    destination->last_use_time = now;
    if (destination->is_unused_departure)
        destinations->has_unresolved = true;
    destination->is_unused_departure = false;
    if (flow->is_translated)
        add_port(destination, flow->backend_port, flow->original_destination.protocol);
    else if (destination->node && !destination->has_all_ports)
        destinations->has_unresolved = true;
    return destination;
}

struct monitored_node *destinations_record_use(struct destinations *destinations,
                                               const struct flow *flow, usec now) {
    const struct destination *destination = use_destination(destinations, flow, now);
    return destination ? destination->node : nullptr;
}

bool destinations_record_direct_use(struct destinations *destinations, const struct flow *flow,
                                    usec now) {
    const struct destination *destination = use_destination(destinations, flow, now);
    return destination && (destination->node || destinations->has_unresolved);
}

bool destinations_has_moved(const struct destinations *destinations, const struct address *address,
                            const struct monitored_node *node) {
    const struct destination *destination = find_destination(destinations, address);
    return destination && destination->node && destination->node != node;
}

void destinations_add_departures(struct destinations *destinations,
                                 const struct cluster_changes *changes, usec now) {
    FOR_EACH(departure, changes->departures) {
        const struct frontend *backend = &departure->backend;
        struct monitored_node *node =
            monitored_nodes_find(destinations->nodes, departure->node_name);
        struct destination *destination = find_destination(destinations, &backend->address);
        if (!destination && node)
            destination = add_destination(destinations, &backend->address, MAX_SPECULATIVE_COUNT);
        if (!destination)
            continue;
        destination->last_use_time = now;
        if (!destination->node) {
            set_node(destination, node);
            destination->is_unused_departure = true;
        }
        if (destination->node == node)
            add_port(destination, backend->port, backend->protocol);
    }
}

static void apply_slice(struct destinations *destinations, const struct slice *slice) {
    FOR_EACH(endpoint, slice->endpoints) {
        destinations->prefix_filter[get_prefix_index(&endpoint->address)] = true;
        struct destination *destination = find_destination(destinations, &endpoint->address);
        const struct node *node = endpoint->attributes->node;
        if (!destination || !node)
            continue;
        struct monitored_node *monitored =
            monitored_nodes_find_or_add(destinations->nodes, node->object.key);
        /* A terminated Pod may still be listed when another has its address. */
        if (!destination->node || endpoint->attributes->flags & READY)
            set_node(destination, monitored);
        if (destination->node == monitored)
            FOR_EACH(port, slice->ports)
                add_port(destination, port->number, port->protocol);
    }
}

void destinations_update(struct destinations *destinations, usec now) {
    const struct cluster *cluster = destinations->nodes->cluster;
    bool searches_all = destinations->has_unresolved && now >= destinations->next_search_time;
    if (!searches_all && destinations->slice_change_count == cluster->total_changes[KIND_SLICE])
        return;
    usec start_cpu_time = get_cpu_time();
    FOR_EACH_OBJECT(slice, slice, cluster, KIND_SLICE)
        if (searches_all || slice->change_generation >= destinations->first_unseen_generation)
            apply_slice(destinations, slice);
    destinations->slice_change_count = cluster->total_changes[KIND_SLICE];
    destinations->first_unseen_generation = cluster->pending_changes.generation;
    if (!searches_all)
        return;
    FOR_EACH_HASHED(destination, destinations->table)
        destination->has_all_ports = true;
    destinations->has_unresolved = false;
    destinations->next_search_time =
        now + (get_cpu_time() - start_cpu_time) * SEARCH_COOLDOWN_FACTOR;
}

void destinations_remove_unused(struct destinations *destinations, usec unused_since) {
    FOR_EACH_HASHED(destination, destinations->table) {
        if (destination->last_use_time >= unused_since)
            continue;
        set_node(destination, nullptr);
        UNHASH(destinations->table, destination);
        free(destination);
    }
}
