/* Requests for single TCP conntrack entries. The functions that send one return 0 or a negative
 * errno. */
#pragma once

#include "netlink/conntrack.h"

struct socket_address {
    struct address address;
    uint16_t port;
};

struct tcp_tuple {
    struct socket_address source, destination;
};

/* A NAT mapping. The kernel translates each direction to the inverse of the other one's tuple. */
struct tcp_mapping {
    struct tcp_tuple original, reply;
    uint16_t zone;
    uint32_t timeout_seconds;
    bool passes_syn; /* until the first ACK or RST in the original direction */
};

static inline struct tcp_tuple flow_get_original_tuple(const struct flow *flow) {
    return (struct tcp_tuple){.source = {.address = flow->client, .port = flow->client_port},
                              .destination = {.address = flow->original_destination.address,
                                              .port = flow->original_destination.port}};
}

static inline struct tcp_tuple flow_get_reply_tuple(const struct flow *flow) {
    return (struct tcp_tuple){
        .source = {.address = flow->backend, .port = flow->backend_port},
        .destination = {.address = flow->translated_client, .port = flow->translated_client_port}};
}

/* For conntrack_queries_add(). */
const struct nlmsghdr *conntrack_build_query(struct request *request, const struct tcp_tuple *tuple,
                                             uint16_t zone);
/* Reads the entry that has `tuple`, in either direction. */
int conntrack_read_flow(struct mnl_socket *socket, const struct tcp_tuple *tuple, uint16_t zone,
                        struct flow *flow);
/* Fails with -ENOENT if the flow's entry has ended, even if another one has taken its addresses. */
int conntrack_delete_flow(struct mnl_socket *socket, const struct flow *flow);
/* Deletes whichever entry has `tuple`, in either direction. */
int conntrack_delete_tuple(struct mnl_socket *socket, const struct tcp_tuple *tuple, uint16_t zone);
/* The entry checks no sequence numbers, and is ESTABLISHED for firewall rules. It counts as closed,
 * so a SYN in the original direction deletes it and meets the NAT rules, but see `passes_syn`.
 * Fails with -EEXIST if another entry has one of the tuples. */
int conntrack_create_mapping(struct mnl_socket *socket, const struct tcp_mapping *mapping);
