/* Which active shifts cover an open connection. It does no I/O. */
#pragma once

#include "dataplane/stale_flows.h"
#include "drain/direct_clients.h"

/* What a flow is classified by. */
struct flow_inputs {
    const struct routing_inputs *routing;
    const struct router *router;
    const struct table *tables; /* for each family */
    const address_vector *host_addresses;
    const struct marked_endpoints *marked;
    const struct cluster *headless; /* the slices of headless Services, or NULL */
    const struct direct_clients *direct_clients;
};

constexpr uint32_t NO_RANK = UINT32_MAX;

/* Valid until the shifts change. */
struct flow_coverage {
    const struct shift_target *targets[2]; /* the backend's zone and node; either may be NULL */
    const shift_set *shifts;
    uint32_t shifting_rank;  /* of the first shift that excludes the backend, or NO_RANK */
    rank_mask skipped_ranks; /* of its port */
    bool is_terminating;     /* the backend is, and its port has a ready one */
    enum reset_scope reset_scope;
    const struct marked_endpoint *direct_endpoint; /* NULL for a translated connection */
    bool has_local_client;                         /* only with `direct_endpoint` */
    bool is_counted_elsewhere;                     /* by the agent of the client's node */
};

/* These two are for FOR_EACH_COVERING_SHIFT(). */
bool flow_coverage_includes_rank(const struct flow_coverage *coverage, uint32_t rank);
static inline const uint32_t *shift_target_get_ranks(const struct shift_target *target) {
    return target ? target->ranks.items : nullptr;
}

/* `rank` points to the index of each covering shift in the active set. */
#define FOR_EACH_COVERING_SHIFT(rank, coverage)                                                    \
    FOR_EACH_IN(rank##_target, &(coverage).targets[0], COUNT_OF((coverage).targets))               \
        FOR_EACH_IN(rank, shift_target_get_ranks(*rank##_target), (*rank##_target)->ranks.count)   \
            if (flow_coverage_includes_rank(&(coverage), *rank))

/* Returns false if no drain would end the connection. */
bool flow_find_coverage(const struct flow_inputs *inputs, const struct flow *flow,
                        struct flow_coverage *coverage);
/* The frontend that has translated the flow and its backend there, or NULL if either has gone. */
const struct installed_frontend *flow_find_frontend(const struct flow_inputs *inputs,
                                                    const struct flow *flow,
                                                    const struct backend **backend);
