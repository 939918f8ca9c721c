/* The share of new connections that each class of a port gets. It is a pure function, and applies
 * partial shifts and zone-aware routing to the result of select_backends(). */
#pragma once

#include "routing/selection.h"
#include "routing/spread.h"

/* In one zone. Further partitions share the last one's weight. */
constexpr uint8_t PARTITION_LIMIT = 4;

/* Whether it can take connections from a partial shift that does not cover it. */
bool backend_can_receive(const struct backend_state *state);

/* Sets the `share` and `partition` of `states`. It adds classes to the Cluster set if a partial
 * shift moves connections beyond those that topology hints select. */
void weigh_backends(const struct endpoint_class *classes, size_t class_count,
                    const shift_set *shifts, const struct node_distribution *nodes,
                    struct backend_state *states, struct selection *selection);
