/* The cordons of NodePoolDrains. One write sets spec.unschedulable and POOL_DRAIN_ANNOTATION, and
 * only a Node with that annotation is ever uncordoned. */
#pragma once

#include "controller/pool_model.h"

/* `active` is the drain whose turn it is, or NULL. */
void pool_cordons_write(const struct pool_model *model, const struct pool_drain *active,
                        pool_write_vector *writes);
/* The first of `node_names` that is not cordoned, or NULL. */
const char *pool_cordons_find_schedulable(const struct cluster *cluster,
                                          const string_vector *node_names);

enum cordon_filter { ANY_CORDON, UNDRAINED_CORDON };

/* A Node that `drain` has cordoned, or NULL. UNDRAINED_CORDON skips those with
 * POOL_DRAINED_ANNOTATION. */
const char *pool_cordons_find_owned(const struct cluster *cluster, const struct pool_drain *drain,
                                    enum cordon_filter filter);
