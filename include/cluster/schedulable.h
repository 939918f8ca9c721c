/* Whether a cordon would leave any node for new Pods. */
#pragma once

#include "cluster/cluster.h"

typedef bool node_predicate(const void *context, const struct node *node);

/* Whether a Ready, schedulable node remains besides those that `is_cordoned` accepts. Dedicated
 * nodes, such as the control plane, count only in a cluster that has no others. */
bool cluster_keeps_schedulable_node(const struct cluster *cluster, node_predicate *is_cordoned,
                                    const void *context);
/* The same for the nodes in `sorted_names`. */
bool cluster_has_schedulable_node_besides(const struct cluster *cluster,
                                          const string_vector *sorted_names);
