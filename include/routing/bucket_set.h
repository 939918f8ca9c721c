/* The buckets that a port's new connections are spread over: one for each zone, or several
 * where a partial shift covers part of it. Ports of the same
 * shape share one set, and a zone shift changes only the weights of the shared sets. So the key of
 * a set holds everything that the weights depend on, except the shifts. */
#pragma once

#include "routing/zone_table.h"

enum bucket_role : uint16_t {
    BUCKET_NORMAL,
    BUCKET_PREFERRED, /* topology hints select it while it is not shifted */
    BUCKET_UNUSED,    /* its weight is always 0; its backends keep their slots for their return */
};

/* Has no padding, so that it can be part of a hash key. */
struct bucket {
    struct zone_entry *zone; /* NULL for endpoints without one */
    uint32_t size;           /* the number of backends */
    enum bucket_role role;
    uint16_t partition; /* as in struct backend_state */
};

enum weighting : uint32_t {
    WEIGHTS_FOLLOW_SHIFTS,
    WEIGHTS_ZONE_AWARE, /* they follow shifts too */
    /* The port ignores shifts or has an ejected endpoint, or a shift could select part of a bucket.
     * If a shift changes such a port, it gets another set. */
    WEIGHTS_FIXED,
    /* The same, but the port is weighted. The set belongs to its profile, so a step of a ramp
     * changes only the weights. */
    WEIGHTS_PRIVATE,
};

constexpr int PROFILE_DIGEST_LENGTH = 32;

struct bucket_set_key {
    enum weighting weighting;
    /* What minRemainingPercent refers to, if ready endpoints exist outside the buckets in use. */
    uint32_t ready_count;
    char profile_digest[PROFILE_DIGEST_LENGTH]; /* only for WEIGHTS_PRIVATE; hexadecimal, without a
                                                   NUL */
};

static inline bool weighting_follows_shifts(enum weighting weighting) {
    return weighting <= WEIGHTS_ZONE_AWARE;
}

struct bucket_set {
    struct bucket_set **pool;
    uint32_t references;
    uint32_t count;
    uint32_t *weights;        /* one for each bucket */
    bool has_percent_weights; /* otherwise each weight is 0 or the size of its bucket */
    UT_hash_handle hh;
    struct bucket_set_key key;
    struct bucket buckets[];
};

/* Returns a new reference to the set in `pool` that has this key and these buckets. */
struct bucket_set *bucket_set_acquire(struct bucket_set **pool, struct bucket_set_key key,
                                      const struct bucket *buckets, size_t count);
/* These two accept NULL. */
struct bucket_set *bucket_set_retain(struct bucket_set *set);
void bucket_set_release(struct bucket_set *set);
