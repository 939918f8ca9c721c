/* An index from a string to any number of items. Each item embeds one link for each index. */
#pragma once

#include "base/hash.h"

struct multimap_link {
    void *item;
    struct multimap_bucket *bucket; /* NULL while the link is in no index */
    struct multimap_link *prev, *next;
};

/* All zero is an empty index. It holds no memory once all links are removed. */
struct multimap {
    struct multimap_bucket *buckets;
};

#define FOR_EACH_LINK(link, map, key)                                                              \
    for (const struct multimap_link *link = multimap_find(map, key); link; link = link->next)

void multimap_add(struct multimap *map, const char *key, struct multimap_link *link, void *item);
/* Accepts a link that was never added. */
void multimap_remove(struct multimap *map, struct multimap_link *link);
/* The first link of `key`, or NULL. */
const struct multimap_link *multimap_find(const struct multimap *map, const char *key);
/* NULL for a link that is in no index. */
const char *multimap_get_key(const struct multimap_link *link);

/* Whether no other link has its key. */
static inline bool multimap_is_only_link(const struct multimap_link *link) {
    return link->prev == link;
}
