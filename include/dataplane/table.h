/* The installed state of one family's table. It is enough to write the whole table again. */
#pragma once

#include "dataplane/base_chains.h"
#include "dataplane/chains.h"
#include "dataplane/layout.h"
#include "dataplane/members.h"

/* What determines a frontend's elements. All zero for a frontend that does not exist. */
struct frontend_state {
    struct layout *layout;
    struct chain *entry;           /* NULL drops */
    struct chain *record_affinity; /* NULL without affinity */
    char *comment;
    enum backend_set sets; /* as from route_get_sets() */
    bool is_cluster_ip;
    uint8_t map; /* for get_group_map() */
};

struct installed_frontend {
    struct frontend frontend;
    struct frontend_state state;
    UT_hash_handle hh;
};

struct table {
    enum family family;
    struct rule_settings settings;
    bool needs_full_sync; /* the kernel's table is not known to match */
    uint64_t ruleset_id;  /* tells a later agent which snapshot these rules came from */

    struct installed_frontend *frontends;
    uint32_t protocol_counts[IPPROTO_SCTP + 1]; /* of frontends */
    struct chain_pool chains;
    struct members cluster_ips, hairpins;
    size_t set_sizes[SET_COUNT];
    size_t set_capacities[SET_COUNT]; /* 0 for a set that is not declared */
};

void table_init(struct table *table, enum family family);
void table_release(struct table *table);
/* Takes over `settings`. */
void table_configure(struct table *table, struct rule_settings *settings);
/* Gives a capacity to each needed set that has none. Returns those sets, one bit for each. */
uint64_t table_add_missing_sets(struct table *table);
/* Resizes the sets and chooses the preallocated chains, for a table that starts empty. */
void table_prepare_full_sync(struct table *table);

struct installed_frontend *table_find(const struct table *table, const struct frontend *frontend);
/* The frontend that a packet to `destination` meets, which may be a NodePort. */
const struct installed_frontend *table_match(const struct table *table,
                                             const address_vector *host_addresses,
                                             const struct frontend *destination);

static inline struct node_port_scope
table_get_node_port_scope(const struct table *table, const address_vector *host_addresses) {
    return (struct node_port_scope){.ranges = &table->settings.node_port_ranges,
                                    .host_addresses = host_addresses};
}

static inline bool table_has_affinity(const struct table *table) {
    return table->set_sizes[SET_AFFINITY_SERVICES] || table->set_sizes[SET_AFFINITY_NODE_PORTS];
}

/* `set` is CLUSTER_SET or LOCAL_SET. `backend` belongs to the state's plan, or is NULL. */
static inline uint32_t frontend_get_slot(const struct frontend_state *state, enum backend_set set,
                                         const struct backend *backend) {
    return state->sets & set ? layout_get_slot(state->layout, set, backend) : NO_SLOT;
}
