/* The extra replica of a Deployment. The status records a surge before the Deployment is scaled,
 * and keeps it until that is undone, so a controller that is killed in between leaves no replica.
 */
#pragma once

#include "pool/pool_drain.h"
#include "pool/pool_writes.h"
#include "workloads/workloads.h"

struct surge_inputs {
    const struct pool_drain *drain;
    const struct workloads *workloads; /* NULL while they are unknown */
    const string_vector *pool_nodes;   /* sorted; NULL while they are unknown */
    const string_vector *requested_keys;
    usec now;
};

/* Updates `next->surges` for the phase of `next`, and adds the writes of the recorded surges. */
void surges_advance(const struct surge_inputs *inputs, struct pool_status *next,
                    pool_write_vector *writes);
/* Whether a surge has ended, and may not have been undone yet. */
bool surges_have_scale_down(const struct pool_status *status);
/* Adds or removes POOL_SURGE_FINALIZER. Returns false if it has nothing to write. */
bool surges_write_finalizer(const struct pool_drain *drain, const struct pool_status *next,
                            pool_write_vector *writes);
