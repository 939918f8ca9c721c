/* The other nodes, each with its peer in the detector. The table follows the cluster model, but
 * keeps a deleted node for as long as connections use it. */
#pragma once

#include "cluster/cluster.h"
#include "cluster/health.h"
#include "health/detector.h"
#include "health/probe_sender.h"

constexpr int RECENT_CONNECT_COUNT = 4;

struct monitored_node {
    struct probe_target target; /* first, because it is the peer's `owner` */
    struct peer *peer;          /* NULL while the node has no address */
    address_vector addresses;   /* the node's own */
    uint32_t references;        /* by destinations, connections, endpoint probes and inspections */
    char *evidence;             /* why it was last marked unreachable */
    usec last_use_time;         /* when it last had an established connection from this host */
    bool has_endpoints, was_ready, had_ready_endpoint, has_ready_endpoint;

    /* Hashes of the clients' addresses and ports. */
    uint32_t recent_connects[RECENT_CONNECT_COUNT];
    /* Of node_refresh.c. */
    usec refresh_time, refresh_interval;
    /* Of route_check.c. */
    bool had_route[FAMILY_COUNT];
    uint32_t route_check_serials[FAMILY_COUNT];
    /* Of inspection.c and scanner.c. */
    uint32_t inspection_index; /* 1 + its index in the current inspection, or 0 */
    usec endpoint_probe_time;
    usec urgent_since; /* when it last began to need an inspection, or was marked, or turned unready
                        */
    usec inspected_answer_time; /* the peer's `last_answer_time` when it last needed one */

    UT_hash_handle hh;
    char name[];
};

struct monitored_nodes {
    /* The caller sets these four and zeroes the rest. */
    const struct cluster *cluster;
    const struct health *restored_health; /* what a previous agent knew */
    struct detector *detector;
    uint16_t probe_port;

    struct monitored_node *table;
    uint64_t nodes_version, slice_change_count;
    usec update_time;
};

/* Adds, replaces and removes peers, and records which nodes have turned unready. Returns whether it
 * has visited the nodes. */
bool monitored_nodes_update(struct monitored_nodes *nodes, usec now);
/* For the nodes whose probes fail, but which have answered since they turned unready. */
void monitored_nodes_record_unready(const struct monitored_nodes *nodes, usec now);
void monitored_nodes_release(struct monitored_nodes *nodes);
struct monitored_node *monitored_nodes_find(const struct monitored_nodes *nodes, const char *name);
/* The same by a node of the model, which may be NULL. It is faster. */
struct monitored_node *monitored_nodes_match(const struct monitored_nodes *nodes,
                                             const struct node *node);
/* NULL for this host. A new one has no peer until the next update. */
struct monitored_node *monitored_nodes_find_or_add(struct monitored_nodes *nodes, const char *name);

/* Records that `node` has an established connection from this host. */
void monitored_node_record_use(struct monitored_node *node, usec now);
/* These two do nothing for a node without a peer. */
void monitored_node_record_answer(const struct monitored_nodes *nodes, struct monitored_node *node,
                                  usec time);
void monitored_node_record_evidence(const struct monitored_nodes *nodes,
                                    struct monitored_node *node, enum evidence_kind kind,
                                    usec time);

static inline struct monitored_node *peer_get_node(const struct peer *peer) {
    return peer->owner;
}
