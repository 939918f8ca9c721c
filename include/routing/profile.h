/* A profile is a port's list of endpoint classes, with the result of selecting from them. Ports
 * with equal lists share one, so a shift is evaluated once for each profile and not for each port.
 */
#pragma once

#include "routing/bucket_set.h"
#include "routing/weighing.h"

constexpr uint32_t NO_BUCKET = UINT32_MAX;

/* How the frontends of a port use it. */
enum port_usage {
    USAGE_CLUSTER_SET,
    USAGE_LOCAL_SET_ONLY,
    USAGE_INTERNAL_LOCAL_POLICY,
    USAGE_EXTERNAL_LOCAL_POLICY,
    USAGE_COUNT,
};

struct profile_pool {
    struct profile *profiles;
    struct bucket_set *bucket_sets;
    struct zone_table zones;
    struct node_distribution nodes; /* a change needs profile_pool_apply_shifts() */
    size_t zone_aware_count;        /* of profiles */
    size_t overflow_count;          /* classes whose zone is beyond ZONE_LIMIT */
    uint64_t shift_generation;      /* increases with each profile_pool_apply_shifts() */
};

struct class_assignment {
    struct zone_entry *zone; /* NULL without a zone, or beyond ZONE_LIMIT */
    uint32_t bucket_index;   /* or NO_BUCKET */
};

struct profile {
    struct profile_pool *pool;
    uint32_t references;
    uint32_t class_count;
    uint32_t port_counts[FAMILY_COUNT][USAGE_COUNT];

    struct selection selection;
    struct bucket_set *bucket_set;
    uint64_t regrouped_at; /* the shift_generation that last changed its buckets or their members */
    struct backend_state *states;         /* one for each class */
    struct class_assignment *assignments; /* likewise */
    UT_hash_handle hh;
    struct endpoint_class classes[];
};

/* Returns a new reference. `classes` are sorted by zone. `shifts` are those last applied to `pool`.
 */
struct profile *profile_acquire(struct profile_pool *pool, const struct endpoint_class *classes,
                                size_t class_count, const shift_set *shifts);
/* The part of this node's new connections that one endpoint of the class gets, after rounding. */
double profile_get_endpoint_share(const struct profile *profile, size_t class_index);
void profile_release(struct profile *profile);
/* Selects again in every profile, and updates the weights of the bucket sets. */
enum transitions profile_pool_apply_shifts(struct profile_pool *pool, const shift_set *shifts);
/* All references must have been released. */
void profile_pool_release(struct profile_pool *pool);

static inline bool profile_is_zone_aware(const struct profile *profile) {
    return profile->class_count && profile->classes[0].flags & CLASS_ZONE_AWARE;
}
