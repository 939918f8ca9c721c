/* One table's part of a transaction. Messages can be written in any order: each goes to a section,
 * and the sections are sent in the order that the kernel needs. */
#pragma once

#include "base/address.h"
#include "netlink/netlink.h"

#define TABLE_NAME "zoneproxy"
#define ACTIVITY_TABLE_NAME "zoneproxy-drain"

/* The kernel checks each element of a map against each chain that references it, whichever comes
 * second. Nearly every large Service needs chains of its own, so those Services are spread over
 * several shards of maps, and their zones over the maps of a shard. */
constexpr int LARGE_SHARD_COUNT = 4;
constexpr int MAPS_PER_SHARD = 4;

enum set {
    SET_SERVICES,
    SET_BACKENDS,
    SET_NODE_PORTS,
    SET_NODE_PORT_BACKENDS,
    SET_CLUSTER_IPS,
    SET_HAIRPINS,
    SET_AFFINITY_SERVICES,
    SET_AFFINITY_NODE_PORTS,
    SET_AFFINITY_ENTRIES,
    SET_AFFINITY_BACKENDS,
    SET_MISSED,
    SET_HEARTBEAT,
    SET_DEFERRED,
    SET_FOREIGN_DNAT,
    SET_SUPERSEDED,
    SET_WATCHED_BACKENDS,
    SET_LAST_PAYLOADS,
    SET_LARGE_BACKENDS,
    SET_COUNT = SET_LARGE_BACKENDS + LARGE_SHARD_COUNT * MAPS_PER_SHARD
};

enum section {
    SECTION_TEARDOWN,
    SECTION_DECLARATIONS,
    SECTION_CHAINS,
    SECTION_HOOKS,    /* the base chains, which activate the table */
    SECTION_REMOVALS, /* one for each set */
    SECTION_ADDITIONS = SECTION_REMOVALS + SET_COUNT,
    SECTION_DELETIONS = SECTION_ADDITIONS + SET_COUNT,
    SECTION_COUNT
};

struct batch_section {
    byte_vector bytes;
    size_t last_message, element_list; /* offsets; the list is 0 unless it takes more elements */
};

struct batch {
    enum family family;
    const char *table;
    uint32_t set_ids;
    enum section rules; /* where chains and rules go */
    size_t size;
    struct batch_section sections[SECTION_COUNT];
};

/* An empty batch for our table. */
static inline struct batch batch_new(enum family family) {
    return (struct batch){.family = family, .table = TABLE_NAME, .rules = SECTION_CHAINS};
}

/* Starts a message of up to MESSAGE_BUFFER_SIZE bytes. batch_end() adds it to the batch. */
struct nlmsghdr *batch_begin(struct batch *batch, enum section section, uint16_t type,
                             uint16_t flags);
void batch_end(struct batch *batch, enum section section);

/* For the messages that hold nothing but the table, attribute 1, and at most one name. */
void batch_put_named(struct batch *batch, enum section section, uint16_t type, uint16_t flags,
                     uint16_t name_attribute, const char *name);
/* Deletes the table whether or not it exists. */
void batch_drop_table(struct batch *batch);

/* Returns a message of `type` whose element list has room for one more. batch_end() follows. */
struct nlmsghdr *batch_begin_element(struct batch *batch, enum section section, uint16_t type,
                                     const char *set);

/* Moves one section, leaving it empty in `from`. */
void batch_move_section(struct batch *from, struct batch *to, enum section section);
void batch_clear(struct batch *batch);

/* Sends the batches as one transaction and clears them. An error names the rejected object. */
int batches_commit(struct mnl_socket *socket, struct batch *const batches[], size_t count,
                   struct error *error);
int batch_commit(struct mnl_socket *socket, struct batch *batch, struct error *error);
/* The same, but the kernel only checks it. */
int batch_check(struct mnl_socket *socket, struct batch *batch, struct error *error);
