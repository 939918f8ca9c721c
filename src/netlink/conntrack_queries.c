#include "netlink/conntrack_queries.h"

/* The replies to one batch must fit the socket's receive buffer. */
constexpr unsigned BATCH_SIZE = 16;

/* The kernel has queued all replies when the send returns. */
static void send_batch(struct conntrack_queries *queries) {
    if (!queries->request_count)
        return;
    mnl_socket_sendto(queries->socket, queries->requests.items, queries->requests.count);
    queries->requests.count = queries->request_count = 0;
    struct request buffer;
    while (recv(mnl_socket_get_fd(queries->socket), &buffer, sizeof(buffer), MSG_DONTWAIT) > 0) {
        const struct nlmsghdr *reply = (const void *)buffer.bytes;
        struct flow flow;
        if (reply->nlmsg_type >= NLMSG_MIN_TYPE && conntrack_parse(reply, &flow))
            queries->handle(queries->context, reply->nlmsg_seq, &flow);
    }
}

void conntrack_queries_add(struct conntrack_queries *queries, const struct nlmsghdr *request,
                           uint32_t index) {
    size_t offset = queries->requests.count;
    APPEND(queries->requests, (const char *)request, request->nlmsg_len);
    ((struct nlmsghdr *)(queries->requests.items + offset))->nlmsg_seq = index;
    queries->request_count++;
    if (queries->request_count == BATCH_SIZE)
        send_batch(queries);
}

void conntrack_queries_finish(struct conntrack_queries *queries) {
    send_batch(queries);
    RELEASE(queries->requests);
}
