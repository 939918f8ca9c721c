/* The kernel's routing tables: whether an address has a route, and whether routes have changed. */
#pragma once

#include "base/address.h"
#include "base/log.h"

/* All zero while it is closed. */
struct kernel_routes {
    struct mnl_socket *notifications;
    int lookup_fds[FAMILY_COUNT]; /* negative for a family that the kernel lacks */
};

int kernel_routes_open(struct kernel_routes *routes, struct error *error);
void kernel_routes_close(struct kernel_routes *routes);

/* False without a route to `address`, and for an unreachable, blackhole or prohibit route. True if
 * the lookup fails for a local reason. Sends no packet. */
bool kernel_routes_contain(const struct kernel_routes *routes, const struct address *address);
/* Whether a route of either family or a link has changed since the last call. */
bool kernel_routes_take_change(struct kernel_routes *routes);
