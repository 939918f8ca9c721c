/* Whether the replacements of a pool's Pods fit on the other nodes. */
#pragma once

#include "pool/capacity.h"

/* The filters apply in this order, and a Pod is reported with the one that leaves no node. */
enum placement_failure {
    PLACEMENT_VOLUME,
    PLACEMENT_AFFINITY,
    PLACEMENT_TAINTS,
    PLACEMENT_RESOURCES,
    PLACEMENT_FAILURE_COUNT,
};

struct unplaced_pod {
    const struct pod *pod;
    enum placement_failure failure;
};

struct placement {
    resource_vector requested; /* by all replacements */
    resource_vector free;      /* on all schedulable nodes outside the pool, before the drain */
    VECTOR(struct unplaced_pod) unplaced; /* sorted by key */
};

/* Packs the most constrained Pods first, and among those the largest. Subtracts each placed Pod
 * from its node's free resources. */
struct placement placement_simulate(struct capacity *capacity);
void placement_release(struct placement *placement);
