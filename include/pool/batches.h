/* The order in which the nodes of a pool are drained. */
#pragma once

#include "pool/pool_drain.h"
#include "workloads/pods.h"

struct node_batch {
    const struct zone *zone; /* or NULL */
    bool has_cluster_dns;
    string_vector nodes; /* sorted */
};

typedef VECTOR(struct node_batch) node_batch_vector;

/* Divides `node_names` into batches. No batch spans zones, and the nodes with cluster DNS come
 * last. A batchPercent is a part of `pool_size`. */
node_batch_vector batches_plan(const struct cluster *cluster, const struct workloads *workloads,
                               const struct pool_spec *spec, const string_vector *node_names,
                               unsigned pool_size);
void batches_release(node_batch_vector *batches);
