/* The identity of a TCP connection, for finding its conntrack entry again. */
#pragma once

#include "netlink/conntrack_edit.h"

/* Has no padding, so that it can be a hash key. */
struct connection_key {
    struct tcp_tuple reply;
    uint16_t conntrack_zone;
};

static inline struct connection_key flow_get_connection_key(const struct flow *flow) {
    return (struct connection_key){.reply = flow_get_reply_tuple(flow),
                                   .conntrack_zone = flow->zone};
}

/* Half-closed connections are open too. */
static inline bool flow_is_open_connection(const struct flow *flow) {
    return flow->original_destination.protocol == IPPROTO_TCP && flow->is_answered &&
           !flow->is_closed;
}
