/* The fixed sets and maps: their keys and declarations. */
#pragma once

#include "cluster/frontend.h"
#include "dataplane/batch.h"

/* The most affinity entries in one table. Further clients are served without one. */
constexpr int AFFINITY_CAPACITY = 262144;
/* The most connections in one activity table. Further ones never count as idle. */
constexpr int ACTIVITY_CAPACITY = 262144;

enum field {
    FIELD_END,
    FIELD_SOURCE,
    FIELD_DESTINATION,
    FIELD_PROTOCOL,
    FIELD_PORT,
    FIELD_SOURCE_PORT,
    FIELD_ETHER_TYPE, /* constant within a table, for sets that are only a flag */
    FIELD_SLOT,
};

enum set_value { VALUE_NONE, VALUE_VERDICT, VALUE_BACKEND };

struct set_schema {
    const char *name;
    enum field key[6];
    enum set_value value;
    bool filled_by_packets;
    bool survives_rewrite;
    bool is_temporary; /* the affinity filter or the activity table declares and deletes it */
    uint32_t capacity; /* 0 if it follows the element count */
};

extern const struct set_schema set_schemas[SET_COUNT];

extern const enum field backend_fields[];

static inline enum set get_verdict_map(const struct frontend *frontend) {
    return address_is_any(&frontend->address) ? SET_NODE_PORTS : SET_SERVICES;
}

/* `map` is a frontend's backend map, or the first of its shard. */
static inline enum set get_group_map(enum set map, uint32_t group) {
    return map < SET_LARGE_BACKENDS ? map : map + group % MAPS_PER_SHARD;
}

static inline unsigned get_shard_index(enum set map) {
    return (map - SET_LARGE_BACKENDS) / MAPS_PER_SHARD;
}

static inline enum set get_affinity_map(const struct frontend *frontend) {
    return address_is_any(&frontend->address) ? SET_AFFINITY_NODE_PORTS : SET_AFFINITY_SERVICES;
}

static inline size_t get_field_width(enum field field, enum family family) {
    static const uint8_t widths[] = {[FIELD_PROTOCOL] = 1,
                                     [FIELD_PORT] = 2,
                                     [FIELD_SOURCE_PORT] = 2,
                                     [FIELD_ETHER_TYPE] = 2,
                                     [FIELD_SLOT] = 4};
    return widths[field] ? widths[field] : family_get_width(family);
}

/* In a concatenation each field is padded to four bytes. */
uint32_t get_fields_width(const enum field *fields, enum family family);

/* `ruleset_id` goes into the user data, under a type that nft ignores. A `capacity` of 0 is
 * unlimited. */
void set_declare(struct batch *batch, enum set set, uint32_t capacity, uint64_t ruleset_id);
/* From a set's description. 0 if it has none. */
uint64_t set_get_ruleset_id(const struct nlmsghdr *message);
/* Appends an element's key or data, as `type` says. */
void set_put_value(struct nlmsghdr *message, uint16_t type, const void *value, size_t size);
/* Declares `{ tcp, udp, sctp }` for the one rule that follows, and returns its id. */
uint32_t set_declare_port_protocols(struct batch *batch);
#define ANONYMOUS_SET "__set%d"
