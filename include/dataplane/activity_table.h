/* A temporary nftables table that records which peer of a TCP connection has last sent payload, and
 * when. Conntrack's counters cannot tell that: they include headers, and have no order. */
#pragma once

#include "base/hash.h"
#include "netlink/conntrack_edit.h"

enum last_sender : uint8_t {
    LAST_SENDER_UNKNOWN, /* no payload has passed since its backend was added */
    LAST_SENDER_CLIENT,
    LAST_SENDER_BACKEND,
};

struct activity {
    enum last_sender last_sender;
    usec idle_time; /* since the last payload; only for LAST_SENDER_BACKEND */
};

/* All zero but `family` is valid. The kernel deletes the table when its socket is closed. */
struct activity_table {
    enum family family;
    bool is_installed;
    struct watched_backend *backends;
    frontend_vector new_backends; /* those of `backends` that the kernel does not have yet */
    struct log_filter error_filter;
};

/* Takes effect with the next commit. It does nothing beyond the limits for one commit and for the
 * table. */
void activity_table_add_backend(struct activity_table *table, const struct flow *flow);
/* Creates the table if it has backends. Logs a failure. */
void activity_table_commit(struct activity_table *table, struct mnl_socket *socket);
struct activity activity_table_read(const struct activity_table *table, struct mnl_socket *socket,
                                    const struct flow *flow);
/* Deletes the table, if it exists, and frees its backends. */
void activity_table_delete(struct activity_table *table, struct mnl_socket *socket);
