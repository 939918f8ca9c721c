/* Reads single conntrack entries in batches. One takes microseconds, whereas a dump takes 10 ms
 * even if the table is empty. */
#pragma once

#include "netlink/conntrack.h"

struct conntrack_queries {
    /* The caller sets these three and zeroes the rest. `handle` is not called for a missing entry.
     */
    struct mnl_socket *socket;
    void (*handle)(void *context, uint32_t index, const struct flow *flow);
    void *context;

    byte_vector requests;
    unsigned request_count;
};

/* May send the batch. `index` is passed to `handle`. */
void conntrack_queries_add(struct conntrack_queries *queries, const struct nlmsghdr *request,
                           uint32_t index);
/* Sends the remaining requests, and frees the batch. */
void conntrack_queries_finish(struct conntrack_queries *queries);
