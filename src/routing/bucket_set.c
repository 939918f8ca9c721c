#include "routing/bucket_set.h"

static_assert(offsetof(struct bucket_set, buckets) ==
                  offsetof(struct bucket_set, key) + sizeof(struct bucket_set_key),
              "the key and the buckets are hashed as one");

struct bucket_set *bucket_set_acquire(struct bucket_set **pool, struct bucket_set_key key,
                                      const struct bucket *buckets, size_t count) {
    size_t buckets_size = count * sizeof(*buckets);
    AUTO_FREE struct bucket_set *set =
        allocate_zeroed(1, sizeof(*set) + buckets_size + count * sizeof(*set->weights));
    *set = (struct bucket_set){.pool = pool, .references = 1, .count = (uint32_t)count, .key = key};
    set->weights = (uint32_t *)(set->buckets + count);
    if (count)
        memcpy(set->buckets, buckets, buckets_size);

    const char *hash_key = (const char *)set + offsetof(struct bucket_set, key);
    struct bucket_set *existing;
    HASH_FIND(hh, *pool, hash_key, sizeof(key) + buckets_size, existing);
    if (existing)
        return bucket_set_retain(existing);
    FOR_EACH_IN(bucket, buckets, count)
        zone_entry_retain(bucket->zone);
    HASH_ADD_KEYPTR(hh, *pool, hash_key, sizeof(key) + buckets_size, set);
    return TAKE(set);
}

struct bucket_set *bucket_set_retain(struct bucket_set *set) {
    if (set)
        set->references++;
    return set;
}

void bucket_set_release(struct bucket_set *set) {
    if (!set || --set->references)
        return;
    FOR_EACH_IN(bucket, &set->buckets[0], set->count)
        zone_entry_release(bucket->zone);
    UNHASH(*set->pool, set);
    free(set);
}
