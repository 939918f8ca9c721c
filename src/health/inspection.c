#include "health/inspection.h"

#include "base/document.h"
#include "base/file.h"

/* Between two rounds of probes of one node's endpoints. */
constexpr usec ENDPOINT_PROBE_INTERVAL = 2 * SECOND;
/* Several, because a NetworkPolicy may deny this host access to some. */
constexpr size_t RANDOM_BACKEND_COUNT = 3;
/* In bytes, for one node. */
constexpr size_t MAX_DELETIONS_SIZE = 16 << 10;

struct inspected_node {
    struct monitored_node *node;
    bool has_connections, has_sent_packet;
    usec stall_time; /* of the newest packet of a stalled connection, or 0 */
    byte_vector connect_deletions;

    /* A round probes some random endpoints, and the backend of one connection. */
    bool is_probe_due;
    struct frontend random_backends[RANDOM_BACKEND_COUNT];
    uint32_t backend_count;
};

struct inspected_address {
    struct address address; /* first, for compare_addresses() */
    uint32_t node_index : 31;
    bool is_endpoint : 1; /* otherwise it is only the node's own */
};

static struct inspected_node *find_inspected(const struct inspection *inspection,
                                             const struct monitored_node *node) {
    return node && node->inspection_index ? &inspection->nodes.items[node->inspection_index - 1]
                                          : nullptr;
}

static void add_address(struct inspection *inspection, const struct monitored_node *node,
                        const struct address *address, bool is_endpoint) {
    PUSH(inspection->addresses,
         (struct inspected_address){.address = *address,
                                    .node_index = (node->inspection_index - 1) & INT32_MAX,
                                    .is_endpoint = is_endpoint});
}

/* Each endpoint is chosen with the same probability. */
static void offer_backend(struct inspection *inspection, struct inspected_node *inspected,
                          const struct slice *slice, const struct endpoint *endpoint) {
    FOR_EACH(port, slice->ports) {
        if (port->protocol != IPPROTO_TCP)
            continue;
        size_t index = inspected->backend_count++;
        if (index >= RANDOM_BACKEND_COUNT)
            index = (size_t)nrand48(inspection->random_state) % inspected->backend_count;
        if (index < RANDOM_BACKEND_COUNT)
            inspected->random_backends[index] =
                (struct frontend){.address = endpoint->address, .port = port->number};
        return;
    }
}

/* An endpoint sorts before the same address of a node. */
static int compare_inspected_addresses(const void *a, const void *b) {
    const struct inspected_address *left = a, *right = b;
    int order = compare_addresses(a, b);
    return order ? order : COMPARE(right->is_endpoint, left->is_endpoint);
}

static void list_addresses(struct inspection *inspection) {
    const struct monitored_nodes *nodes = inspection->destinations->nodes;
    FOR_EACH(inspected, inspection->nodes)
        FOR_EACH(address, inspected->node->addresses)
            add_address(inspection, inspected->node, address, false);
    FOR_EACH_OBJECT(slice, slice, nodes->cluster, KIND_SLICE) {
        FOR_EACH(endpoint, slice->endpoints) {
            struct inspected_node *inspected = find_inspected(
                inspection, monitored_nodes_match(nodes, endpoint->attributes->node));
            if (!inspected || destinations_has_moved(inspection->destinations, &endpoint->address,
                                                     inspected->node))
                continue;
            add_address(inspection, inspected->node, &endpoint->address, true);
            if (inspected->is_probe_due && endpoint->attributes->flags & (READY | SERVING))
                offer_backend(inspection, inspected, slice, endpoint);
        }
    }
    FOR_EACH_HASHED(destination, inspection->destinations->table)
        if (find_inspected(inspection, destination->node))
            add_address(inspection, destination->node, &destination->address, true);
    SORT(inspection->addresses, compare_inspected_addresses);
    inspection->addresses.count =
        remove_adjacent_duplicates(inspection->addresses.items, inspection->addresses.count,
                                   sizeof(struct inspected_address), compare_addresses);
}

static int64_t read_timeout(const char *name) {
    AUTO_FREE char *path =
        format_string("/proc/sys/net/netfilter/nf_conntrack_tcp_timeout_%s", name);
    AUTO_FREE char *text = file_read_value(path);
    int64_t seconds = 0;
    integer_parse(string_or_default(text, ""), 0, INT32_MAX, &seconds);
    return seconds;
}

void inspection_begin(struct inspection *inspection, usec now) {
    assert(!inspection->nodes.count);
    const struct monitored_nodes *nodes = inspection->destinations->nodes;
    inspection->start_time = now;
    inspection->needs_second_read = false;
    int64_t first_timeout = read_timeout("unacknowledged"),
            second_timeout = read_timeout("max_retrans");
    inspection->stall_timeouts[0] = first_timeout < second_timeout ? first_timeout : second_timeout;
    inspection->stall_timeouts[1] = first_timeout < second_timeout ? second_timeout : first_timeout;
    FOR_EACH_HASHED(node, nodes->table) {
        if (!node->peer || !detector_needs_inspection(nodes->detector, node->peer))
            continue;
        bool is_probe_due = now - node->endpoint_probe_time >= ENDPOINT_PROBE_INTERVAL ||
                            node->endpoint_probe_time <= node->peer->last_answer_time;
        PUSH(inspection->nodes,
             (struct inspected_node){.node = node, .is_probe_due = is_probe_due});
        node->inspection_index = inspection->nodes.count;
        node->references++;
    }
    list_addresses(inspection);
    /* In this order, so that each node gets a probe before their number reaches its limit. */
    for (size_t index = 0; index < RANDOM_BACKEND_COUNT; index++)
        FOR_EACH(inspected, inspection->nodes)
            if (index < inspected->backend_count)
                endpoint_probes_send(inspection->endpoint_probes, inspected->node,
                                     &inspected->random_backends[index], now);
}

static const struct inspected_address *find_address(const struct inspection *inspection,
                                                    const struct flow *flow, enum flow_side side) {
    return SEARCH(inspection->addresses, side == SIDE_BACKEND ? &flow->backend : &flow->client,
                  compare_addresses);
}

/* A firewall that drops probes drops the other traffic to the probe port too. */
static bool goes_to_endpoint(const struct inspection *inspection, const struct flow *flow,
                             const struct inspected_address *backend) {
    return backend->is_endpoint &&
           flow->backend_port != inspection->destinations->nodes->probe_port;
}

static void record_connection(struct inspection *inspection, struct inspected_node *inspected,
                              const struct flow *flow) {
    inspected->has_connections = true;
    if (!inspected->is_probe_due || flow->has_unacknowledged_client_data)
        return;
    inspected->is_probe_due = false;
    endpoint_probes_send(inspection->endpoint_probes, inspected->node,
                         &(struct frontend){.address = flow->backend, .port = flow->backend_port},
                         inspection->start_time);
}

void inspection_visit_first(struct inspection *inspection, const struct flow *flow) {
    for (enum flow_side side = SIDE_BACKEND; side <= SIDE_CLIENT; side++) {
        const struct inspected_address *address = find_address(inspection, flow, side);
        if (!address)
            continue;
        flow_baselines_add(&inspection->baselines, flow, side);
        if (flow->is_established ||
            (flow->is_answered && flow->original_destination.protocol != IPPROTO_TCP))
            inspection->needs_second_read = true;
        if (side == SIDE_BACKEND && flow->is_established && flow->is_answered &&
            goes_to_endpoint(inspection, flow, address))
            record_connection(inspection, &inspection->nodes.items[address->node_index], flow);
    }
}

void inspection_end_first_read(struct inspection *inspection) {
    flow_baselines_sort(&inspection->baselines);
}

/* An upper bound. A connection to a Pod that was deleted long ago is no evidence about its node. */
static usec get_last_packet_time(const struct inspection *inspection, const struct flow *flow,
                                 usec now) {
    FOR_EACH_IN(timeout, &inspection->stall_timeouts[0], COUNT_OF(inspection->stall_timeouts))
        if (flow->timeout_seconds < *timeout)
            return now - (*timeout - flow->timeout_seconds - 1) * SECOND;
    return now;
}

void inspection_visit_second(struct inspection *inspection, const struct nlmsghdr *entry,
                             const struct flow *flow, usec now) {
    for (enum flow_side side = SIDE_BACKEND; side <= SIDE_CLIENT; side++) {
        const struct inspected_address *address = find_address(inspection, flow, side);
        if (!address)
            continue;
        struct inspected_node *inspected = &inspection->nodes.items[address->node_index];
        enum flow_progress progress = flow_get_progress(&inspection->baselines, flow, side);
        if (progress == FLOW_RECEIVED)
            inspected->has_sent_packet = true;
        usec packet_time = get_last_packet_time(inspection, flow, now);
        if (progress == FLOW_STALLED && goes_to_endpoint(inspection, flow, address) &&
            packet_time > inspected->stall_time)
            inspected->stall_time = packet_time;
        if (side == SIDE_BACKEND && flow->is_translated && flow->is_connecting &&
            inspected->connect_deletions.count < MAX_DELETIONS_SIZE)
            conntrack_queue_deletion(entry, &inspected->connect_deletions);
    }
}

static void report_node(const struct inspection *inspection, struct inspected_node *inspected) {
    struct detector *detector = inspection->destinations->nodes->detector;
    struct peer *peer = inspected->node->peer;
    if (inspected->has_sent_packet)
        detector_record_answer(detector, peer, inspection->start_time);
    else if (inspected->stall_time)
        detector_record_evidence(detector, peer, EVIDENCE_UNACKNOWLEDGED_DATA,
                                 inspected->stall_time);
    detector_record_inspection(
        detector, peer,
        (struct inspection_result){.start_time = inspection->start_time,
                                   .has_connections = inspected->has_connections,
                                   .has_unanswered_endpoint_probe =
                                       inspected->node->endpoint_probe_time >
                                       peer->last_answer_time});
    /* The retransmitted SYN then picks a backend again. */
    if (detector_should_move_connects(detector, peer))
        conntrack_delete(inspection->socket, &inspected->connect_deletions);
}

void inspection_finish(struct inspection *inspection) {
    FOR_EACH(inspected, inspection->nodes)
        report_node(inspection, inspected);
    inspection_cancel(inspection);
}

void inspection_cancel(struct inspection *inspection) {
    FOR_EACH(inspected, inspection->nodes) {
        inspected->node->inspection_index = 0;
        inspected->node->references--;
        RELEASE(inspected->connect_deletions);
    }
    RELEASE(inspection->nodes);
    RELEASE(inspection->addresses);
    RELEASE(inspection->baselines);
}
