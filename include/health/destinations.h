/* Maps the addresses that connections go to onto their nodes. It holds only the addresses in use,
 * because an index of all endpoints would take megabytes, and it keeps one that has left its slice
 * for as long as connections use it. */
#pragma once

#include "health/monitored_nodes.h"
#include "netlink/conntrack.h"

constexpr int PREFIX_FILTER_SIZE = 1 << 13;

struct destination {
    struct address address;
    struct monitored_node *node; /* NULL unless it is or was an endpoint on another node */
    VECTOR(uint16_t) ports;      /* the endpoint's TCP ports */
    bool has_all_ports;          /* all slices have been searched since it was added */
    bool is_unused_departure;    /* another slice may list it */
    usec last_use_time;
    UT_hash_handle hh;
};

/* Returns the node of a translated flow's backend, or NULL. */
typedef const struct node *backend_node_finder(void *context, const struct flow *flow);

struct destinations {
    /* The caller sets these three and zeroes the rest. */
    struct monitored_nodes *nodes;
    backend_node_finder *find_backend_node;
    void *context;

    struct destination *table;
    /* A Bloom filter of the endpoints' /16 or /48 prefixes, which keeps most other addresses out.
     */
    bool prefix_filter[PREFIX_FILTER_SIZE];
    bool has_unresolved; /* some address was added since all slices were last searched */
    usec next_search_time;
    uint64_t slice_change_count, first_unseen_generation;
};

/* Marks the flow's backend as used, and returns its node. That is NULL if it is no endpoint of
 * another node, and at first for a direct flow, until destinations_update() has searched the
 * slices. */
struct monitored_node *destinations_record_use(struct destinations *destinations,
                                               const struct flow *flow, usec now);
/* Like destinations_record_use(), but returns whether the backend may be on another node. */
bool destinations_record_direct_use(struct destinations *destinations, const struct flow *flow,
                                    usec now);
/* Whether `address`, which a slice lists for `node`, now belongs to an endpoint on another node. */
bool destinations_has_moved(const struct destinations *destinations, const struct address *address,
                            const struct monitored_node *node);
/* Adds endpoints that have just left their slices, whose connections may not have been seen yet. */
void destinations_add_departures(struct destinations *destinations,
                                 const struct cluster_changes *changes, usec now);
/* Follows the changes of slices, and finds the nodes of new addresses. */
void destinations_update(struct destinations *destinations, usec now);
void destinations_remove_unused(struct destinations *destinations, usec unused_since);
