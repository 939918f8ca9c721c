/* Non-cryptographic hashing (XXH3), and uthash's tables. For input that an adversary could choose
 * to collide, see base/digest.h. */
#pragma once

#include "base/allocation.h"

/* Inlined, XXH3 is specialized for each key size. The sanitizers and the static analyser would
 * process it again in every file, so they get only the copy in hash_bytes(). */
#if defined(__SANITIZE_ADDRESS__) || defined(__clang_analyzer__)
#define HASH_FUNCTION(key, size, hash) ((hash) = (unsigned)hash_bytes(key, size))
#else
#define HASH_FUNCTION(key, size, hash) ((hash) = (unsigned)XXH3_64bits(key, size))
#define XXH_INLINE_ALL
#endif
#include <xxhash.h>

/* The result depends only on the input, so all nodes and processes agree on it. */
uint64_t hash_bytes(const void *bytes, size_t size);
uint64_t hash_string(const char *string);

#define uthash_fatal(message) out_of_memory()
#include <uthash.h>

/* Iterates over a uthash table whose handle is `hh`. The body may delete `item`. */
#define FOR_EACH_HASHED(item, table)                                                               \
    for (typeof(*(table)) *item = (table), *item##_next;                                           \
         item && (item##_next = item->hh.next, true); item = item##_next)

/* The assertion tells the static analyser what it cannot see in uthash. */
#define UNHASH(table, item)                                                                        \
    do {                                                                                           \
        assert(table);                                                                             \
        HASH_DEL(table, item);                                                                     \
    } while (0)
