/* The plan for one Service port in one family: its backends, each with its state, and the buckets
 * that new connections are spread over. The list is immutable; the states and weights belong to
 * the shared profile, and follow the shifts. */
#pragma once

#include "routing/inputs.h"
#include "routing/port_endpoints.h"
#include "routing/profile.h"

/* Packed, because a large cluster has hundreds of thousands. */
struct [[gnu::packed]] backend {
    struct address address;
    uint16_t port;
    uint32_t class_index; /* in the plan's profile */
};

struct port_plan {
    uint32_t references;
    uint32_t backend_count;
    struct profile *profile;
    struct backend backends[]; /* every endpoint, sorted by address and port */
};

/* Owns what plans share. All zero is valid, and it must not move while a plan exists. */
struct planner {
    struct profile_pool pool;
    port_endpoint_vector endpoints; /* of the last plan made, in the order of its backends */
    VECTOR(struct endpoint_class) classes;
    VECTOR(struct class_entry) class_entries;
    VECTOR(uint32_t) sorted_indexes;
};

struct port_plan *port_plan_new(struct planner *planner, const struct routing_inputs *inputs,
                                struct port_query query);
struct port_plan *port_plan_retain(struct port_plan *plan);
/* Accepts NULL. */
void port_plan_release(struct port_plan *plan);
bool port_plans_equal(const struct port_plan *a, const struct port_plan *b);
const struct backend *port_plan_find_backend(const struct port_plan *plan,
                                             const struct address *address, uint16_t port);
/* All plans must have been released. */
void planner_release(struct planner *planner);

static inline const struct backend_state *port_plan_get_state(const struct port_plan *plan,
                                                              const struct backend *backend) {
    return &plan->profile->states[backend->class_index];
}

static inline const struct endpoint_class *port_plan_get_class(const struct port_plan *plan,
                                                               const struct backend *backend) {
    return &plan->profile->classes[backend->class_index];
}

static inline int backend_compare(const struct backend *a, const struct backend *b) {
    if (address_equal(&a->address, &b->address))
        return COMPARE(a->port, b->port);
    return address_compare(&a->address, &b->address);
}

/* Walks the backends of two plans in order. Either plan may be NULL. */
struct backend_pairs {
    const struct port_plan *plan_before, *plan_after;
    uint32_t index_before, index_after;
    /* The current pair. A backend that only one plan has is paired with NULL. */
    const struct backend *before, *after;
};

static inline bool backend_pairs_advance(struct backend_pairs *pairs) {
    const struct backend *before = nullptr, *after = nullptr;
    if (pairs->plan_before && pairs->index_before < pairs->plan_before->backend_count)
        before = &pairs->plan_before->backends[pairs->index_before];
    if (pairs->plan_after && pairs->index_after < pairs->plan_after->backend_count)
        after = &pairs->plan_after->backends[pairs->index_after];
    int order = before && after ? backend_compare(before, after) : 0;
    pairs->before = order <= 0 ? before : nullptr;
    pairs->after = order >= 0 ? after : nullptr;
    if (pairs->before)
        pairs->index_before++;
    if (pairs->after)
        pairs->index_after++;
    return before || after;
}
