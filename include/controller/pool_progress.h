/* One step of a drain that nothing interrupts: its work in each phase, and when that is finished.
 */
#pragma once

#include "controller/pool_model.h"
#include "pool/eviction_plan.h"

/* A decision about one drain. It moves the status by at most one transition. */
struct pool_step {
    const struct pool_model *model;
    const struct pool_drain *drain;
    const string_vector *pool_nodes;
    struct pool_status next;   /* starts as a copy of the stored status */
    struct eviction_plan plan; /* its blocker is that of the whole drain */
};

/* Requires the model's workloads. */
void pool_progress_advance(struct pool_step *step);
/* Sets the totals of nodes and batches. Requires the model's workloads. */
void pool_progress_count(struct pool_step *step);
/* Continues in `next.resume_phase`, with a full soak time if it was between two steps or batches.
 */
void pool_progress_resume(struct pool_step *step);
