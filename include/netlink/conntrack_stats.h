/* The fill and the drops of this network namespace's conntrack table. */
#pragma once

#include "netlink/netlink.h"

struct conntrack_stats {
    uint64_t entry_count, entry_limit;
    /* Sums of 32-bit counters, one for each CPU. */
    uint64_t drop_count, early_drop_count, insert_failure_count;
};

/* Does not walk the table. Returns 0 or a negative errno. */
int conntrack_read_stats(struct mnl_socket *socket, struct conntrack_stats *stats);
