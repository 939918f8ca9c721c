/* Tells the packet path that an agent runs, and decides when a table has its standby rules. */
#pragma once

#include "dataplane/table.h"

struct heartbeat {
    struct mnl_socket *netlink;
    const struct table *table;
    int socket; /* -1 if the family is unavailable */
    struct timer timer;
    bool standby_enabled;
    struct log_filter bypass_filter;
};

void heartbeat_open(struct heartbeat *heartbeat, const struct table *table,
                    struct mnl_socket *netlink);
void heartbeat_close(struct heartbeat *heartbeat);
/* Enables the standby rules of a previous agent's table, in case this one dies before its first
 * commit. With `takes_precedence` that table gets a heartbeat too. */
void heartbeat_adopt_table(struct heartbeat *heartbeat, bool takes_precedence);
/* Call after each commit that wrote the table whole, which enables its standby rules. */
void heartbeat_restart(struct heartbeat *heartbeat);
/* Moves the table to its standby hooks at once. */
void heartbeat_stop(struct heartbeat *heartbeat);
