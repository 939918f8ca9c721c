/* A chain that frontends share. Its key determines its name, and with `weights` its rules. */
#pragma once

#include "dataplane/sets.h"
#include "routing/bucket_set.h"

enum chain_type {
    /* Type                   Details             Targets */
    CHAIN_BACKENDS,        /* a slot_group */
    CHAIN_ZONES,           /* a bucket_set *      a CHAIN_BACKENDS for each bucket */
    CHAIN_REFUSE,          /* (one of the base chains) */
    CHAIN_AFFINITY,        /* its targets         next */
    CHAIN_MASQUERADE,      /* its targets         next */
    CHAIN_BY_ORIGIN,       /* its targets         for Pods, this host, others */
    CHAIN_SOURCES,         /* CIDRs */
    CHAIN_SOURCE_CHECK,    /* its targets         a CHAIN_SOURCES, next */
    CHAIN_RECORD_AFFINITY, /* a protocol */
};

/* The first `count` slots of a group's partition. */
struct slot_group {
    uint32_t group, partition, count;
};

/* Followed by the details, with which it is hashed. */
struct chain_key {
    enum chain_type type;
    uint32_t number; /* the backend map, or the affinity timeout in seconds */
};

struct chain {
    char *name;
    uint32_t references;
    bool is_installed;
    bool is_listed_unused, was_retained, is_reachable;
    VECTOR(struct chain *) targets;
    uint32_t *weights;        /* of a CHAIN_ZONES, as installed */
    bool has_percent_weights; /* likewise */
    size_t details_size;
    UT_hash_handle hh;
    struct chain_key key;
    alignas(void *) char details[];
};

typedef VECTOR(struct chain *) chain_vector;

/* Where a chain is a destination, NULL means drop. */
static inline const char *chain_get_name(const struct chain *chain) {
    return chain ? chain->name : nullptr;
}

static inline const struct slot_group *chain_get_slots(const struct chain *chain) {
    assert(chain->key.type == CHAIN_BACKENDS);
    return (const void *)chain->details;
}

static inline struct bucket_set *chain_get_buckets(const struct chain *chain) {
    assert(chain->key.type == CHAIN_ZONES);
    return *(struct bucket_set *const *)chain->details;
}

/* The map that a CHAIN_BACKENDS looks into. */
static inline enum set chain_get_map(const struct chain *chain) {
    return get_group_map(chain->key.number, chain_get_slots(chain)->group);
}
