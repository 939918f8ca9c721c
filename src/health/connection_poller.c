#include "health/connection_poller.h"

#include "netlink/conntrack_edit.h"
#include "netlink/conntrack_queries.h"

constexpr uint32_t MAX_CONNECTION_COUNT = 4000;
constexpr uint32_t TICKS_PER_ROUND = SECOND / DETECTOR_TICK;

struct polled_connection {
    struct monitored_node *node;
    struct tcp_tuple tuple;
    uint16_t zone;
    bool is_open;
    bool is_unacknowledged;
    bool needs_second_poll; /* in the next tick, to see whether the data is acknowledged then */
    uint64_t received_count;
    usec read_time;
};

static void remove_closed_connections(struct connection_list *list) {
    uint32_t kept_count = 0;
    FOR_EACH(connection, list->connections) {
        if (connection->is_open)
            list->connections.items[kept_count++] = *connection;
        else
            connection->node->references--;
    }
    list->connections.count = kept_count;
}

void connection_list_add(struct connection_list *list, struct monitored_node *node,
                         const struct flow *flow, usec time) {
    if (list->connections.count == MAX_CONNECTION_COUNT)
        remove_closed_connections(list);
    if (list->connections.count == MAX_CONNECTION_COUNT) {
        connection_list_release(list);
        list->has_overflowed = true;
    }
    if (list->has_overflowed)
        return;
    node->references++;
    PUSH(list->connections,
         (struct polled_connection){.node = node,
                                    .tuple = flow_get_reply_tuple(flow),
                                    .zone = flow->zone,
                                    .is_open = true,
                                    .is_unacknowledged = flow->has_unacknowledged_client_data,
                                    .needs_second_poll = flow->has_unacknowledged_client_data,
                                    .received_count = flow->backend_packet_count,
                                    .read_time = time});
}

void connection_list_release(struct connection_list *list) {
    FOR_EACH(connection, list->connections)
        connection->node->references--;
    RELEASE(list->connections);
    list->has_overflowed = false;
}

static void on_reply(void *context, uint32_t index, const struct flow *flow) {
    const struct connection_poller *poller = context;
    if (index >= poller->list.connections.count || !flow->is_answered || flow->is_closed)
        return;
    struct polled_connection *connection = &poller->list.connections.items[index];
    struct monitored_node *node = connection->node;
    bool is_unacknowledged = flow->has_unacknowledged_client_data;
    if (flow->backend_packet_count > connection->received_count)
        monitored_node_record_answer(poller->nodes, node, connection->read_time);
    else if (is_unacknowledged && connection->is_unacknowledged && node->peer)
        detector_request_probe(poller->nodes->detector, node->peer);
    connection->is_open = true;
    connection->needs_second_poll = is_unacknowledged && !connection->needs_second_poll;
    connection->is_unacknowledged = is_unacknowledged;
    connection->received_count = flow->backend_packet_count;
    connection->read_time = poller->tick_time;
}

/* A connection's index selects its tick within the round. */
void connection_poller_run_tick(struct connection_poller *poller, usec now) {
    poller->nodes->detector->are_connections_polled = !poller->list.has_overflowed;
    poller->tick_time = now;
    poller->tick_count++;
    struct conntrack_queries queries = {
        .socket = poller->socket, .handle = on_reply, .context = poller};
    for (uint32_t index = 0; index < poller->list.connections.count; index++) {
        struct polled_connection *connection = &poller->list.connections.items[index];
        bool is_due =
            connection->needs_second_poll || (index + poller->tick_count) % TICKS_PER_ROUND == 0;
        if (!connection->is_open || !is_due)
            continue;
        connection->is_open = false; /* unless the reply shows that it is */
        struct request request;
        conntrack_queries_add(
            &queries, conntrack_build_query(&request, &connection->tuple, connection->zone), index);
    }
    conntrack_queries_finish(&queries);
}
