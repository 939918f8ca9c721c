/* Which connections of a pool to reset, so that the target of a shift that has ended gets its share
 * again. A reconnect picks its backend at random, so this works in rounds: each counts the
 * connections, and resets about as many as will make up half of the deficit. It does no I/O. */
#pragma once

#include "dataplane/activity_table.h"
#include "drain/connection_key.h"

/* The order in which connections are reset. */
enum reset_tier { TIER_IDLE, TIER_UNKNOWN, TIER_BUSY, TIER_COUNT };

/* The backends in one zone, either inside or outside the target. */
struct pool_group {
    const char *zone; /* interned, or NULL; only compared */
    bool is_target;
    double weight; /* proportional to its part of new connections */
    uint32_t connection_count;
    VECTOR(struct connection_key) candidates; /* may be only some of the connections */
    uint32_t cursor;                          /* the next candidate in this tier */
};

/* All zero is valid. */
struct pool {
    double rounding; /* in [0, 1); chosen at random, so that many small pools are even together */
    uint32_t peak_connection_count, reset_count;
    bool evens_out_by_itself; /* it reached its share without a reset, so it never gets one */

    /* The current round. */
    VECTOR(struct pool_group) groups;
    uint32_t quotas[TIER_COUNT]; /* of resets in the tiers up to each one */
    uint32_t round_reset_count;
    enum reset_tier tier;
    bool may_reset_target;
    struct pool_group *candidate_group;
};

/* The result is valid until the next call. */
struct pool_group *pool_find_or_add_group(struct pool *pool, const char *zone, bool is_target);
/* The part of new connections that goes to the target. */
double pool_get_target_share(const struct pool *pool);
/* Call once the groups are filled. `progress` is the elapsed part of rebalanceSeconds. */
void pool_plan_round(struct pool *pool, double progress);
/* NULL at the end of the round. The result is valid until the next call with `pool`. */
const struct connection_key *pool_get_next_candidate(struct pool *pool);
/* Returns whether the last candidate is to be reset, and if so counts that. */
bool pool_select_candidate(struct pool *pool, struct activity activity);
/* Frees all that the pool owns, and keeps its history. */
void pool_clear_round(struct pool *pool);
