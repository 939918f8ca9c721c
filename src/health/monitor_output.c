#include "health/monitor_output.h"

constexpr usec FIRST_LOG_DELAY = 10 * SECOND;
constexpr usec LOG_PERIOD = 5 * MINUTE;

static void log_unmonitored(struct health_monitor *monitor, usec now) {
    const string_vector *names = &monitor->unmonitored;
    bool has_news = names->count && names->count != monitor->logged_unmonitored_count;
    if (!monitor->log_due || (!has_news && monitor->log_due < now + FIRST_LOG_DELAY))
        monitor->log_due = now + FIRST_LOG_DELAY;
    if (now < monitor->log_due)
        return;
    log_warning("%u of the nodes with endpoints, such as %s, %s unmonitored: the failure of a node "
                "that has no known address or answers no probe on TCP port %u is not detected",
                names->count, names->items[0], select_plural(names->count, "is", "are"),
                monitor->probe_port);
    monitor->logged_unmonitored_count = names->count;
    monitor->log_due = now + LOG_PERIOD;
}

static void update_node(struct health_monitor *monitor, const struct node *node) {
    const struct monitored_node *monitored = monitored_nodes_match(&monitor->nodes, node);
    const struct peer *peer = monitored ? monitored->peer : nullptr;
    enum peer_state state = peer ? peer->state : PEER_UNMONITORED;
    enum node_state node_state = NODE_REACHABLE;
    if (state == PEER_UNREACHABLE)
        node_state = peer->is_reset_due ? NODE_UNREACHABLE_RESET : NODE_UNREACHABLE;
    health_set_node(monitor->health, node->object.key, node_state, state != PEER_UNMONITORED);
    if (node == monitor->cluster->self || !node->attribute_sets)
        return;
    if (state == PEER_REACHABLE)
        monitor->reachable_count++;
    else if (state == PEER_UNREACHABLE)
        monitor->unreachable_count++;
    else
        PUSH(monitor->unmonitored, copy_string(node->object.key));
}

static void add_reset_backend(frontend_vector *backends, const struct destination *destination,
                              uint16_t port) {
    PUSH(*backends,
         (struct frontend){.address = destination->address, .port = port, .protocol = IPPROTO_TCP});
}

static void update_reset_backends(const struct health_monitor *monitor) {
    frontend_vector backends = {};
    FOR_EACH_HASHED(destination, monitor->destinations.table) {
        const struct monitored_node *node = destination->node;
        if (!node || !node->peer || !node->peer->is_reset_due)
            continue;
        FOR_EACH(port, destination->ports)
            add_reset_backend(&backends, destination, *port);
        /* A mesh uses ports that no slice lists. The other ports of a node's address are not its
         * Pods'. */
        if (!addresses_contain(&node->addresses, &destination->address))
            add_reset_backend(&backends, destination, 0);
    }
    health_set_reset_backends(monitor->health, &backends);
}

void monitor_update_output(struct health_monitor *monitor, usec now) {
    monitor->reachable_count = monitor->unreachable_count = 0;
    strings_release(&monitor->unmonitored);
    FOR_EACH_OBJECT(node, node, monitor->cluster, KIND_NODE)
        update_node(monitor, node);
    FOR_EACH_HASHED(entry, monitor->health->nodes)
        if (!cluster_find(monitor->cluster, KIND_NODE, entry->name))
            health_remove_node(monitor->health, entry);
    update_reset_backends(monitor);
    log_unmonitored(monitor, now);
}
