#include "health/monitor.h"

#include "health/monitor_events.h"
#include "health/monitor_output.h"
#include "health/node_refresh.h"

constexpr usec UPDATE_PERIOD = SECOND;

static int send_probe(void *context, struct peer *peer) {
    return probe_sender_send(&((struct health_monitor *)context)->probe_sender, peer->owner);
}

static bool is_probe_answered(void *context, int handle) {
    return probe_sender_is_answered(&((struct health_monitor *)context)->probe_sender, handle);
}

static void close_probe(void *context, int handle) {
    probe_sender_end_probe(&((struct health_monitor *)context)->probe_sender, handle);
}

void health_monitor_record_changes(struct health_monitor *monitor,
                                   const struct cluster_changes *changes) {
    destinations_add_departures(&monitor->destinations, changes, get_monotonic_time());
}

/* A firewall that drops probes drops the other connects to the probe port too. */
bool health_monitor_needs_direct_flow(struct health_monitor *monitor, const struct flow *flow) {
    return flow->backend_port != monitor->probe_port &&
           !endpoint_probes_contain(&monitor->endpoint_probes, flow) &&
           destinations_record_direct_use(&monitor->destinations, flow, get_monotonic_time());
}

/* A connect whose entry was deleted gets a new one with its next SYN. */
static bool is_repeated_connect(struct monitored_node *node, const struct flow *flow) {
    uint32_t hash = (uint32_t)hash_bytes(&flow->client, sizeof(flow->client)) ^ flow->client_port;
    FOR_EACH_IN(recent, &node->recent_connects[0], RECENT_CONNECT_COUNT)
        if (*recent == hash)
            return true;
    memmove(node->recent_connects + 1, node->recent_connects,
            sizeof(node->recent_connects) - sizeof(hash));
    node->recent_connects[0] = hash;
    return false;
}

void health_monitor_record_connect(struct health_monitor *monitor,
                                   const struct connect_result *result) {
    usec now = get_monotonic_time();
    struct monitored_node *node =
        destinations_record_use(&monitor->destinations, result->flow, now);
    if (!node)
        return;
    if (result->flow->is_established)
        scanner_record_connection(&monitor->scanner, node, result->flow, now);
    if (result->outcome != CONNECT_UNANSWERED && node->peer && node->peer->is_reset_due)
        monitor->update_time = 0;
    /* An answer from just before the node failed must not void the first unanswered connect. */
    usec time = result->start_time + (result->is_late ? CONNECT_TIME_TOLERANCE : 0);
    if (result->outcome != CONNECT_UNANSWERED)
        monitored_node_record_answer(&monitor->nodes, node, time);
    else if (result->flow->backend_port != monitor->probe_port &&
             !is_repeated_connect(node, result->flow))
        monitored_node_record_evidence(&monitor->nodes, node, EVIDENCE_UNANSWERED_CONNECT, time);
}

bool health_monitor_is_node_failing(const struct health_monitor *monitor, const char *node_name) {
    const struct monitored_node *node = monitored_nodes_find(&monitor->nodes, node_name);
    const struct peer *peer = node ? node->peer : nullptr;
    return peer && (peer->state == PEER_UNREACHABLE ||
                    (peer->state == PEER_REACHABLE && peer->timeouts.count > 0));
}

const char *health_monitor_get_evidence(const struct health_monitor *monitor,
                                        const char *node_name) {
    const struct monitored_node *node = monitored_nodes_find(&monitor->nodes, node_name);
    return node && node->peer && node->peer->state == PEER_UNREACHABLE ? node->evidence : nullptr;
}

/* An API server or a proxy on this host says nothing about its link. */
static void update_api_server(struct health_monitor *monitor) {
    struct probe_target target = {};
    if (!monitor->hooks.get_api_server_address(monitor->hooks.context, &target.address,
                                               &target.port) ||
        (target.port == monitor->api_server.port &&
         address_equal(&target.address, &monitor->api_server.address)))
        return;
    if (monitor->api_server_peer)
        detector_remove_peer(&monitor->detector, TAKE(monitor->api_server_peer));
    monitor->api_server = target;
    struct cidr loopback = cidr_make_loopback(address_get_family(&target.address));
    if (!cidr_contains(&loopback, &target.address) &&
        !addresses_contain(host_get_recent_addresses(), &target.address))
        monitor->api_server_peer = detector_add_reference(&monitor->detector, &monitor->api_server);
}

static void refresh_nodes(const struct health_monitor *monitor, usec now) {
    FOR_EACH_HASHED(node, monitor->nodes.table)
        if (node_refresh_take_due(node, now))
            monitor->hooks.refresh_node(monitor->hooks.context, node->name);
}

static void run_tick(void *context) {
    struct health_monitor *monitor = context;
    usec now = get_monotonic_time();
    timer_start_at(&monitor->timer, get_next_multiple(now + DETECTOR_TICK / 2, DETECTOR_TICK));
    if (monitored_nodes_update(&monitor->nodes, now))
        monitor->update_time = 0;
    destinations_update(&monitor->destinations, now);
    route_check_run_tick(&monitor->route_check, &monitor->nodes, now);
    endpoint_probes_collect(&monitor->endpoint_probes, now);
    scanner_run_tick(&monitor->scanner, now);
    detector_run_tick(&monitor->detector, now);
    if (now - monitor->update_time + DETECTOR_TICK / 2 < UPDATE_PERIOD)
        return;
    monitor->update_time = now;
    monitor_update_output(monitor, now);
    monitored_nodes_record_unready(&monitor->nodes, now);
    refresh_nodes(monitor, now);
    update_api_server(monitor);
}

int health_monitor_open(struct health_monitor *monitor, struct probe_settings settings,
                        struct error *error) {
    monitor->detector =
        (struct detector){.settings = settings,
                          .hooks = {.send = send_probe,
                                    .is_answered = is_probe_answered,
                                    .close = close_probe,
                                    .peer_changed = monitor_report_peer,
                                    .reset_due = monitor_report_reset,
                                    .suppression_changed = monitor_report_suppression,
                                    .zone_changed = monitor_report_zone,
                                    .context = monitor}};
    FOR_EACH_IN(seed, monitor->detector.random_state, COUNT_OF(monitor->detector.random_state))
        *seed = (unsigned short)get_random_below(1 << 16);
    monitor->nodes = (struct monitored_nodes){.cluster = monitor->cluster,
                                              .restored_health = monitor->health,
                                              .detector = &monitor->detector,
                                              .probe_port = monitor->probe_port};
    monitor->destinations.nodes = &monitor->nodes;
    monitor->destinations.find_backend_node = monitor->hooks.find_backend_node;
    monitor->destinations.context = monitor->hooks.context;
    monitor->endpoint_probes.nodes = &monitor->nodes;
    if (scanner_open(&monitor->scanner, &monitor->destinations, &monitor->endpoint_probes, error) <
            0 ||
        kernel_routes_open(&monitor->route_check.routes, error) < 0 ||
        probe_sender_open(&monitor->probe_sender, error) < 0)
        return -EINVAL;
    FOR_EACH_FAMILY(family) {
        monitor->gateways[family] = (struct probe_target){.address = address_make_any(family)};
        detector_add_reference(&monitor->detector, &monitor->gateways[family]);
    }
    timer_open(&monitor->timer, run_tick, monitor);
    timer_start_after(&monitor->timer, 0);
    return 0;
}

void health_monitor_close(struct health_monitor *monitor) {
    timer_close(&monitor->timer);
    scanner_close(&monitor->scanner);
    endpoint_probes_release(&monitor->endpoint_probes);
    destinations_remove_unused(&monitor->destinations, NEVER);
    monitored_nodes_release(&monitor->nodes);
    detector_release(&monitor->detector);
    probe_sender_close(&monitor->probe_sender);
    kernel_routes_close(&monitor->route_check.routes);
    strings_release(&monitor->unmonitored);
    free(monitor->suppression_evidence);
}
