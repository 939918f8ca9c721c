/* Reads the conntrack entry of each established connection to another node once a second. That
 * shows which nodes answer and which have a stalled connection, for a twentieth of the cost of a
 * probe. */
#pragma once

#include "health/monitored_nodes.h"
#include "netlink/conntrack.h"

/* All zero is valid. */
struct connection_list {
    VECTOR(struct polled_connection) connections; /* empty after an overflow */
    bool has_overflowed;
};

struct connection_poller {
    /* The caller sets these two and zeroes the rest. */
    const struct monitored_nodes *nodes;
    struct mnl_socket *socket;

    struct connection_list list;
    uint32_t tick_count;
    usec tick_time;
};

void connection_list_add(struct connection_list *list, struct monitored_node *node,
                         const struct flow *flow, usec time);
void connection_list_release(struct connection_list *list);
/* Tells the detector whether it must probe the nodes in use instead, after an overflow. */
void connection_poller_run_tick(struct connection_poller *poller, usec now);
