/* How the cluster's nodes are spread over zones. Zone-aware routing takes clients to be spread
 * alike. */
#pragma once

#include "routing/inputs.h"

struct zone_node_count {
    const char *zone; /* interned; only compared */
    uint64_t node_count;
};

/* All zero is valid, and makes no port zone-aware. */
struct node_distribution {
    const char *own_zone;                 /* or NULL */
    VECTOR(struct zone_node_count) zones; /* sorted by pointer */
    uint64_t node_count;
    uint64_t nodes_version, health_version; /* that it was counted at */
};

/* Counts the nodes that have a zone and can have clients: shifted ones do, drained, unready and
 * unreachable ones do not. Returns whether the result has changed. */
bool node_distribution_update(struct node_distribution *distribution,
                              const struct routing_inputs *inputs);
/* `zone` is interned, or NULL. */
double node_distribution_get_share(const struct node_distribution *distribution, const char *zone);
void node_distribution_release(struct node_distribution *distribution);
