/* Which shifts are active on this node at a given time. */
#pragma once

#include "cluster/cluster.h"

enum shift_state {
    SHIFT_APPLIED,
    SHIFT_OVERRIDDEN,
    SHIFT_RETURNING, /* from expiresAt to the end of returnSeconds; agents ramp it down */
    SHIFT_EXPIRED,
};

struct active_shift {
    const struct shift *shift; /* valid until the cluster's shifts change */
    char *name, *target;
    uint32_t target_count; /* of zones or nodes */
    char *identity;        /* distinguishes this version of it from all others */
    uint64_t fingerprint;  /* of all that determines which endpoints it excludes */
    bool is_zone_shift;
    enum shift_origin origin;
    struct shift_amount amount;
    /* The part of `amount` that applies, in percent. Below 100 only in the return window. */
    unsigned strength;
    /* In the return window of a full shift, until this node's own step. Outside balancers see only
     * health checks, so their ramp is that of the nodes returning one by one. */
    bool diverts_balancers;
    usec next_step_at; /* wall clock; when `strength` next falls, or the shift ends */
    unsigned min_remaining_percent;
    int64_t created;
    usec drain, drain_idle, rebalance; /* as in struct shift */
    usec drain_started_at;             /* monotonic; since when `drain` has had its value */
    usec ends_at;                      /* wall clock */
    bool is_drained;                   /* its drain deadline has passed */
    UT_hash_handle hh;
};

typedef VECTOR(uint32_t) rank_vector;

/* A zone or node that active shifts name. */
struct shift_target {
    const char *name;            /* interned */
    const char *equivalent_node; /* for a node: one that the same shifts name, or itself */
    rank_vector ranks;           /* indexes of those that are not partial, ascending */
    rank_vector partial_ranks;   /* likewise for the others */
    UT_hash_handle hh;
};

/* Ordered by precedence: by type, then by age. All zero is the empty set. */
typedef struct {
    struct active_shift *items;
    uint32_t count, capacity;
    struct active_shift *by_name;
    struct shift_target *zones, *nodes;
    uint64_t fingerprint; /* equal for sets that route alike, apart from their strengths */
    uint64_t strength_fingerprint;
    uint64_t node_fingerprint; /* of `nodes` and their equivalents */
    bool has_partial_shift;
} shift_set;

struct clock_reading {
    usec wall, monotonic;
};

/* Fills the empty `next` with the shifts that are active at `now`, keeping the drain start times
 * that `previous` has. For a `cluster` without a node of its own, return windows are ignored. */
void shifts_select_active(const struct cluster *cluster, struct clock_reading now,
                          const shift_set *previous, shift_set *next);
const struct active_shift *shifts_find(const shift_set *set, const char *name);
/* `targets` is a set's `zones` or `nodes`. `name` may be NULL. */
const struct shift_target *shifts_find_target(const struct shift_target *targets, const char *name);
enum shift_state shift_get_state(const shift_set *set, const struct shift *shift, usec now);
const char *shift_state_to_string(enum shift_state state);
/* Whether a shift that is not partial names it. Accepts NULL. */
bool shift_target_is_excluded(const struct shift_target *target);
/* Ignores partial shifts. */
bool shifts_cover(const shift_set *set, const struct node *node, const struct zone *zone);
/* The next time on each clock at which a shift ends, weakens or starts to reset connections, or
 * NEVER. */
struct clock_reading shifts_get_next_deadline(const shift_set *set);
void shifts_release(shift_set *set);

/* Monotonic, or NEVER without drainSeconds. */
static inline usec shift_get_drain_deadline(const struct active_shift *active) {
    return active->drain == NEVER ? NEVER : active->drain_started_at + active->drain;
}

static inline bool shift_is_partial(const struct shift *shift) {
    return shift->amount.extent != EXTENT_FULL;
}

/* A partial shift changes only weights: it excludes no endpoint, and ends no connection. */
static inline bool active_shift_is_partial(const struct active_shift *active) {
    return active->amount.extent != EXTENT_FULL || active->strength < 100;
}
