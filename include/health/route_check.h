/* Finds nodes whose Pods have lost their route. Packets to them leave no conntrack entry, because
 * the kernel drops them before it confirms one. */
#pragma once

#include "health/monitored_nodes.h"
#include "health/routes.h"

/* All zero while it is closed. */
struct route_check {
    struct kernel_routes routes;
    uint64_t nodes_version;
    uint32_t serial; /* of the last check */
    bool has_route_change, has_missing_route;
    usec check_time, cooldown;
};

void route_check_run_tick(struct route_check *check, const struct monitored_nodes *nodes, usec now);
