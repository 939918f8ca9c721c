/* The installed shared chains. A chain is created when the first frontend needs it. Each acquire
 * function returns a new reference, and takes over the chain references passed to it. */
#pragma once

#include "dataplane/chain.h"
#include "dataplane/groups.h"

struct chain_pool {
    struct chain *chains; /* in order of creation, so each follows its targets */
    group_vector groups;
    chain_vector created, unused; /* since the last chains_collect_changes() */
    /* Backend chains that the pool holds a reference to, the oldest first. In a large table they
     * are slow to create, because the kernel walks the whole map for each. */
    chain_vector retained;
    size_t backend_chain_count;
};

struct chain_changes {
    chain_vector created;    /* each after its targets */
    chain_vector reweighted; /* of type CHAIN_ZONES */
    chain_vector deleted;    /* each before its targets; owned by this struct */
    group_index_vector added_groups;
    string_vector removed_group_paths;
};

void chains_init(struct chain_pool *pool);
void chains_release(struct chain_pool *pool);

/* Selects one of `slots` in `map`. */
struct chain *chains_acquire_backends(struct chain_pool *pool, enum set map,
                                      struct slot_group slots);
/* Selects a bucket by its weight, then one of its backends in `map`. */
struct chain *chains_acquire_zones(struct chain_pool *pool, enum set map,
                                   struct bucket_set *buckets);
struct chain *chains_acquire_refuse(struct chain_pool *pool);
/* Follows the client's affinity entry, if it has one. */
struct chain *chains_acquire_affinity(struct chain_pool *pool, struct chain *next);
struct chain *chains_acquire_masquerade(struct chain_pool *pool, struct chain *next);
/* Pods and this host go to `inside`, other clients to `outside`. */
struct chain *chains_acquire_by_origin(struct chain_pool *pool, struct chain *inside,
                                       struct chain *outside);
struct chain *chains_acquire_source_check(struct chain_pool *pool, const cidr_vector *sources,
                                          struct chain *next);
/* Writes the client's affinity entry, after translation. */
struct chain *chains_acquire_record_affinity(struct chain_pool *pool, uint8_t protocol,
                                             uint32_t seconds);
/* Accepts NULL. */
void chain_release(struct chain_pool *pool, struct chain *chain);

/* Both take the number of elements in each set, and mark all remaining chains as installed. */
struct chain_changes chains_collect_changes(struct chain_pool *pool, const size_t *set_sizes,
                                            bool has_new_weights);
void chains_prepare_full_sync(struct chain_pool *pool, const size_t *set_sizes);
void chain_changes_release(struct chain_changes *changes);

/* Lists the chains that `roots` lead to, each after its targets. */
chain_vector chains_list_reachable(const struct chain_pool *pool, const chain_vector *roots);
