/* All that the decisions about NodePoolDrains may read. It is plain data, like the model in it. */
#pragma once

#include "controller/model.h"
#include "pool/pool_drain.h"
#include "workloads/workloads.h"

struct pool_model {
    const struct controller_model *base;
    const struct object_table *drains;
    const struct workloads *workloads; /* NULL while a list of them is pending or failing */
    const char *pending_list;          /* then its plural */
    const char *host_name;             /* in a Pod, the name of that Pod */
    usec workloads_time;               /* since when `workloads` has been current */
    usec lease;                        /* the lifetime of a drain's ZoneShifts */
    usec clock_offset;                 /* the API server's clock minus ours */
};

/* The sorted names of the drain's nodes, or NULL while its selector is not evaluated. */
static inline const string_vector *pool_model_get_nodes(const struct pool_model *model,
                                                        const struct pool_drain *drain) {
    const struct selector_match *match =
        selector_matches_find(&model->base->selector_matches, drain->spec.node_selector);
    return match ? &match->node_names : nullptr;
}
