/* Sorts the connections that a scan finds into pools, for one target. A client with several
 * connections to a frontend has a pool of its own, and the other clients share one. It does no
 * I/O. */
#pragma once

#include "drain/flow_coverage.h"
#include "drain/pool.h"

struct rebalance_target {
    const char *zone;    /* interned, or NULL for nodes */
    string_vector nodes; /* sorted */
};

/* Has no padding, so that it can be a hash key. */
struct pool_key {
    struct frontend frontend;
    struct address client; /* all zero for the shared pool */
};

struct pool_entry {
    struct pool_key key;
    bool is_new; /* this round's count is incomplete */
    struct pool pool;
    UT_hash_handle hh;
};

/* All zero is valid. */
struct pool_set {
    struct pool_entry *entries;
    uint8_t *client_counts; /* of this round's connections, by the hash of their pool_key */
    uint32_t candidate_count;
    /* Bitmaps of the connections in this round and in the last, by the hash of their key. */
    uint8_t *seen, *previously_seen;
};

/* Returns whether the connection may be reset for the benefit of `target`. */
bool pool_set_add_flow(struct pool_set *set, const struct flow_inputs *inputs,
                       const struct rebalance_target *target, const struct flow *flow);
/* Also removes the pools that have had no reset, and no connection in this round. */
void pool_set_clear_round(struct pool_set *set);
void pool_set_release(struct pool_set *set);
