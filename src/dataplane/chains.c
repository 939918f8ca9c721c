#include "dataplane/chains.h"

#include "dataplane/chain_names.h"

/* Each retained chain makes adding an element slower. There may be as many as are in use, and this
 * many more. */
constexpr int EXTRA_RETAINED_CHAINS = 160;
/* From this many elements in all, creating a backend chain takes longer than the rest of a commit,
 * so unused ones are retained. */
constexpr int RETENTION_TABLE_SIZE = 5'000;
/* Preallocated chains slow a full sync, so they need a table with this many elements. */
constexpr int PREALLOCATION_TABLE_SIZE = 20'000;
/* Chains are preallocated for a map that has at most this many. */
constexpr int PREALLOCATION_CHAIN_LIMIT = 8;
constexpr int PREALLOCATED_SIZE_RANGE = 5;

static struct chain *retain_chain(struct chain *chain) {
    if (chain)
        chain->references++;
    return chain;
}

void chain_release(struct chain_pool *pool, struct chain *chain) {
    if (!chain || --chain->references || chain->is_listed_unused)
        return;
    chain->is_listed_unused = true;
    PUSH(pool->unused, chain);
}

/* A new chain has no name. It needs its targets, and then register_chain(). */
static struct chain *find_or_allocate_chain(struct chain_pool *pool, struct chain_key key,
                                            const void *details, size_t size) {
    static_assert(offsetof(struct chain, details) == offsetof(struct chain, key) + sizeof(key),
                  "the key and the details are hashed as one");
    static byte_vector hash_key; /* reused: this runs for every frontend */
    hash_key.count = 0;
    APPEND(hash_key, (const char *)&key, sizeof(key));
    if (size)
        APPEND(hash_key, (const char *)details, size);
    struct chain *chain;
    HASH_FIND(hh, pool->chains, hash_key.items, hash_key.count, chain);
    if (!chain) {
        chain = allocate_zeroed(1, sizeof(*chain) + size);
        memcpy((char *)chain + offsetof(struct chain, key), hash_key.items, hash_key.count);
        chain->details_size = size;
    }
    return retain_chain(chain);
}

static void register_chain(struct chain_pool *pool, struct chain *chain) {
    chain->name = chain_make_name(chain, &pool->groups);
    HASH_ADD_KEYPTR(hh, pool->chains, (char *)chain + offsetof(struct chain, key),
                    sizeof(chain->key) + chain->details_size, chain);
    PUSH(pool->created, chain);
    if (chain->key.type == CHAIN_BACKENDS) {
        pool->backend_chain_count++;
        pool->groups.items[chain_get_slots(chain)->group].chain_count++;
    }
}

static struct chain *acquire_leaf_chain(struct chain_pool *pool, struct chain_key key,
                                        const void *details, size_t size) {
    struct chain *chain = find_or_allocate_chain(pool, key, details, size);
    if (!chain->name)
        register_chain(pool, chain);
    return chain;
}

static struct chain *acquire_inner_chain(struct chain_pool *pool, enum chain_type type,
                                         struct chain *const targets[], size_t count) {
    struct chain *chain = find_or_allocate_chain(pool, (struct chain_key){.type = type}, targets,
                                                 count * sizeof(struct chain *));
    if (chain->name) {
        FOR_EACH_IN(target, targets, count)
            chain_release(pool, *target);
    } else {
        APPEND(chain->targets, targets, count);
        register_chain(pool, chain);
    }
    return chain;
}

struct chain *chains_acquire_backends(struct chain_pool *pool, enum set map,
                                      struct slot_group slots) {
    return acquire_leaf_chain(pool, (struct chain_key){.type = CHAIN_BACKENDS, .number = map},
                              &slots, sizeof(slots));
}

static struct chain *acquire_bucket_chain(struct chain_pool *pool, enum set map,
                                          const struct bucket *bucket) {
    groups_add(&pool->groups, bucket->zone);
    return chains_acquire_backends(pool, map,
                                   (struct slot_group){.group = group_get_index(bucket->zone),
                                                       .partition = bucket->partition,
                                                       .count = bucket->size});
}

struct chain *chains_acquire_zones(struct chain_pool *pool, enum set map,
                                   struct bucket_set *buckets) {
    assert(buckets->count > 0);
    if (buckets->count == 1)
        return acquire_bucket_chain(pool, map, &buckets->buckets[0]);
    struct chain *chain = find_or_allocate_chain(
        pool, (struct chain_key){.type = CHAIN_ZONES, .number = map}, &buckets, sizeof(buckets));
    if (chain->name)
        return chain;
    bucket_set_retain(buckets);
    chain->weights = copy_bytes(buckets->weights, buckets->count * sizeof(*buckets->weights));
    chain->has_percent_weights = buckets->has_percent_weights;
    FOR_EACH_IN(bucket, &buckets->buckets[0], buckets->count) {
        struct chain *target = acquire_bucket_chain(pool, map, bucket);
        PUSH(chain->targets, target);
    }
    register_chain(pool, chain);
    return chain;
}

struct chain *chains_acquire_refuse(struct chain_pool *pool) {
    return acquire_leaf_chain(pool, (struct chain_key){.type = CHAIN_REFUSE}, nullptr, 0);
}

struct chain *chains_acquire_affinity(struct chain_pool *pool, struct chain *next) {
    return acquire_inner_chain(pool, CHAIN_AFFINITY, &next, 1);
}

struct chain *chains_acquire_masquerade(struct chain_pool *pool, struct chain *next) {
    return acquire_inner_chain(pool, CHAIN_MASQUERADE, &next, 1);
}

struct chain *chains_acquire_by_origin(struct chain_pool *pool, struct chain *inside,
                                       struct chain *outside) {
    struct chain *targets[] = {inside, chains_acquire_masquerade(pool, retain_chain(inside)),
                               outside};
    return acquire_inner_chain(pool, CHAIN_BY_ORIGIN, targets, COUNT_OF(targets));
}

struct chain *chains_acquire_source_check(struct chain_pool *pool, const cidr_vector *sources,
                                          struct chain *next) {
    struct chain *targets[] = {acquire_leaf_chain(pool, (struct chain_key){.type = CHAIN_SOURCES},
                                                  sources->items,
                                                  sources->count * sizeof(struct cidr)),
                               next};
    return acquire_inner_chain(pool, CHAIN_SOURCE_CHECK, targets, COUNT_OF(targets));
}

struct chain *chains_acquire_record_affinity(struct chain_pool *pool, uint8_t protocol,
                                             uint32_t seconds) {
    return acquire_leaf_chain(pool,
                              (struct chain_key){.type = CHAIN_RECORD_AFFINITY, .number = seconds},
                              &protocol, sizeof(protocol));
}

static void unregister_chain(struct chain_pool *pool, struct chain *chain) {
    UNHASH(pool->chains, chain);
    if (chain->key.type == CHAIN_BACKENDS) {
        pool->backend_chain_count--;
        pool->groups.items[chain_get_slots(chain)->group].chain_count--;
    }
}

static void free_chain(struct chain *chain) {
    if (chain->key.type == CHAIN_ZONES)
        bucket_set_release(chain_get_buckets(chain));
    RELEASE(chain->targets);
    free(chain->weights);
    free(chain->name);
    free(chain);
}

static void add_retained(struct chain_pool *pool, struct chain *chain) {
    chain->was_retained = true;
    PUSH(pool->retained, retain_chain(chain));
}

/* Releases the oldest retained chains above `limit`, and those of zones without endpoints. */
static void trim_retained(struct chain_pool *pool, size_t limit) {
    size_t excess_count = pool->retained.count > limit ? pool->retained.count - limit : 0;
    uint32_t kept_count = 0;
    for (size_t index = 0; index < pool->retained.count; index++) {
        struct chain *chain = pool->retained.items[index];
        if (index >= excess_count &&
            !group_has_no_endpoints(&pool->groups.items[chain_get_slots(chain)->group])) {
            pool->retained.items[kept_count++] = chain;
            continue;
        }
        /* One that is in use again may be retained again. */
        chain->was_retained = chain->references == 1;
        chain_release(pool, chain);
    }
    pool->retained.count = kept_count;
}

/* Releasing a chain's targets adds them to `unused`, so they follow it in `deleted`. */
static void delete_unused(struct chain_pool *pool, bool retains_backend_chains,
                          chain_vector *deleted) {
    while (pool->unused.count) {
        struct chain *chain = pool->unused.items[--pool->unused.count];
        chain->is_listed_unused = false;
        if (retains_backend_chains && !chain->references && !chain->was_retained &&
            chain->key.type == CHAIN_BACKENDS)
            add_retained(pool, chain);
        if (chain->references)
            continue;
        FOR_EACH(target, chain->targets)
            chain_release(pool, *target);
        unregister_chain(pool, chain);
        PUSH(*deleted, chain);
    }
}

static size_t count_elements(const size_t *set_sizes) {
    size_t element_count = 0;
    FOR_EACH_IN(size, set_sizes, SET_COUNT)
        element_count += *size;
    return element_count;
}

static void update_weights(struct chain_pool *pool, chain_vector *reweighted) {
    FOR_EACH_HASHED(chain, pool->chains) {
        if (chain->key.type != CHAIN_ZONES)
            continue;
        const struct bucket_set *buckets = chain_get_buckets(chain);
        size_t size = buckets->count * sizeof(*buckets->weights);
        if (memcmp(chain->weights, buckets->weights, size) != 0 ||
            chain->has_percent_weights != buckets->has_percent_weights) {
            assert(chain->is_installed);
            chain->has_percent_weights = buckets->has_percent_weights;
            memcpy(chain->weights, buckets->weights, size);
            PUSH(*reweighted, chain);
        }
    }
}

struct chain_changes chains_collect_changes(struct chain_pool *pool, const size_t *set_sizes,
                                            bool has_new_weights) {
    struct chain_changes changes = {};
    bool retains_chains = count_elements(set_sizes) >= RETENTION_TABLE_SIZE;
    delete_unused(pool, retains_chains, &changes.deleted);
    trim_retained(pool,
                  retains_chains ? (pool->backend_chain_count + EXTRA_RETAINED_CHAINS) / 2 : 0);
    delete_unused(pool, false, &changes.deleted);
    if (has_new_weights)
        update_weights(pool, &changes.reweighted);
    FOR_EACH(chain, pool->created) {
        if (!(*chain)->references)
            continue;
        (*chain)->is_installed = true;
        PUSH(changes.created, *chain);
    }
    RELEASE(pool->created);
    groups_collect_changes(&pool->groups, &changes.added_groups, &changes.removed_group_paths);
    return changes;
}

void chain_changes_release(struct chain_changes *changes) {
    FOR_EACH(chain, changes->deleted)
        free_chain(*chain);
    RELEASE(changes->created);
    RELEASE(changes->reweighted);
    RELEASE(changes->deleted);
    RELEASE(changes->added_groups);
    strings_release(&changes->removed_group_paths);
}

static void preallocate_similar_chains(struct chain_pool *pool, const struct chain *model) {
    struct slot_group slots = *chain_get_slots(model);
    uint32_t size = slots.count;
    for (slots.count = size + 1; slots.count > 0; slots.count--) {
        if (slots.count < size * 3 / 4 || slots.count + PREALLOCATED_SIZE_RANGE < size ||
            pool->retained.count >= EXTRA_RETAINED_CHAINS)
            return;
        struct chain *chain = chains_acquire_backends(pool, model->key.number, slots);
        if (chain->references == 1)
            add_retained(pool, chain);
        chain_release(pool, chain);
    }
}

/* Where the Services of a large map have similar sizes, nearly any change needs a new chain. So
 * while the map is empty, it gets the chains for one backend more, and for a few less. */
static void preallocate_chains(struct chain_pool *pool, const size_t *set_sizes) {
    size_t chain_counts[SET_COUNT] = {};
    chain_vector in_use = {};
    FOR_EACH_HASHED(chain, pool->chains) {
        if (chain->key.type == CHAIN_BACKENDS) {
            chain_counts[chain_get_map(chain)]++;
            PUSH(in_use, chain);
        }
    }
    FOR_EACH(chain, in_use) {
        enum set map = chain_get_map(*chain);
        if (chain_counts[map] <= PREALLOCATION_CHAIN_LIMIT &&
            set_sizes[map] >= PREALLOCATION_TABLE_SIZE / 4)
            preallocate_similar_chains(pool, *chain);
    }
    RELEASE(in_use);
}

void chains_prepare_full_sync(struct chain_pool *pool, const size_t *set_sizes) {
    AUTO(chain_changes_release) struct chain_changes dropped = {};
    trim_retained(pool, 0);
    delete_unused(pool, false, &dropped.deleted);
    if (count_elements(set_sizes) >= PREALLOCATION_TABLE_SIZE)
        preallocate_chains(pool, set_sizes);
    struct chain_changes preallocated = chains_collect_changes(pool, set_sizes, false);
    chain_changes_release(&preallocated);
}

static void mark_reachable(struct chain *chain) {
    if (!chain || chain->is_reachable)
        return;
    chain->is_reachable = true;
    FOR_EACH(target, chain->targets)
        mark_reachable(*target);
}

chain_vector chains_list_reachable(const struct chain_pool *pool, const chain_vector *roots) {
    chain_vector reachable = {};
    FOR_EACH(root, *roots)
        mark_reachable(*root);
    FOR_EACH_HASHED(chain, pool->chains) {
        if (chain->is_reachable)
            PUSH(reachable, chain);
        chain->is_reachable = false;
    }
    return reachable;
}

void chains_init(struct chain_pool *pool) {
    *pool = (struct chain_pool){};
    groups_init(&pool->groups);
}

void chains_release(struct chain_pool *pool) {
    FOR_EACH_HASHED(chain, pool->chains) {
        unregister_chain(pool, chain);
        free_chain(chain);
    }
    groups_release(&pool->groups);
    RELEASE(pool->created);
    RELEASE(pool->unused);
    RELEASE(pool->retained);
}
