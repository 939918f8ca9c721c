#include "base/multimap.h"

struct multimap_bucket {
    struct multimap_link *links;
    UT_hash_handle hh;
    char key[];
};

static struct multimap_bucket *find_bucket(const struct multimap *map, const char *key) {
    struct multimap_bucket *bucket;
    HASH_FIND_STR(map->buckets, key, bucket);
    return bucket;
}

void multimap_add(struct multimap *map, const char *key, struct multimap_link *link, void *item) {
    struct multimap_bucket *bucket = find_bucket(map, key);
    if (!bucket) {
        size_t key_size = strlen(key) + 1;
        bucket = allocate_zeroed(1, sizeof(*bucket) + key_size);
        memcpy(bucket->key, key, key_size);
        HASH_ADD_STR(map->buckets, key, bucket);
    }
    *link = (struct multimap_link){.item = item, .bucket = bucket};
    DL_APPEND(bucket->links, link);
}

void multimap_remove(struct multimap *map, struct multimap_link *link) {
    struct multimap_bucket *bucket = TAKE(link->bucket);
    if (!bucket)
        return;
    DL_DELETE(bucket->links, link);
    if (bucket->links)
        return;
    UNHASH(map->buckets, bucket);
    free(bucket);
}

const struct multimap_link *multimap_find(const struct multimap *map, const char *key) {
    const struct multimap_bucket *bucket = find_bucket(map, key);
    return bucket ? bucket->links : nullptr;
}

const char *multimap_get_key(const struct multimap_link *link) {
    return link->bucket ? link->bucket->key : nullptr;
}
