/* How this node's new connections are spread over a set of endpoints: evenly, or zone-aware. */
#pragma once

#include "routing/endpoint_class.h"
#include "routing/node_distribution.h"

static inline bool class_is_zone_aware(const struct endpoint_class *class,
                                       const struct node_distribution *nodes) {
    return class->flags & CLASS_ZONE_AWARE && nodes->own_zone;
}

/* Replaces the relative weight of each class in `shares` with its share. At least one weight must
 * be positive, and zone-aware classes must be sorted by zone. */
void spread_connections(const struct endpoint_class *classes, size_t count,
                        const struct node_distribution *nodes, double *shares);
