/* What the controller has observed of each node and zone: the results of its own probes, and the
 * reports of agents. There is no I/O here, and all times are monotonic.
 *
 * A zone is judged by a fixed sample of its nodes, so the cost does not grow with the cluster. */
#pragma once

#include "cluster/cluster.h"
#include "health/hold_down.h"

constexpr unsigned REQUIRED_REPORTER_COUNT = 2;
/* A report counts for this long after the poll that returned it. */
constexpr usec REPORT_LIFETIME = 5 * SECOND;
/* A Node that has been unready this long is retired: Kubernetes has removed its endpoints. */
constexpr usec NODE_RETIREMENT_DELAY = 5 * MINUTE;
/* A zone that has had no ready Node for this long is considered decommissioned. */
constexpr usec ZONE_RETIREMENT_DELAY = HOUR;

struct reporter {
    char *node_name; /* NULL if the slot was never used */
    usec expiry_time;
    bool reports_degradation; /* of a zone, as opposed to its being unreachable */
};

/* What zones and nodes have in common. */
struct outage_target {
    char *name;
    struct reporter reporters[REQUIRED_REPORTER_COUNT];
    usec last_report_time;
    bool is_published;
    struct hold_down hold_down;
};

struct probe_history {
    usec last_send_time, last_answer_time; /* 0 before the first */
    unsigned send_count, timeout_count;    /* since the last answer */
    uint32_t loss_bits;                    /* 1 for a timeout; the latest result is bit 0 */
    unsigned result_count;                 /* the valid bits of `loss_bits` */
    bool uses_health_port;                 /* for the last probe, in place of the probe port */
};

struct observed_node {
    struct outage_target target;
    struct observed_zone *zone;
    struct address address;
    uint64_t name_hash;
    usec retirement_time; /* NEVER while the Node is ready */
    bool is_sampled;
    struct probe_history probes;
    usec last_poll_time;
    usec report_expiry_time; /* of the `reporters` slots that this node's agent holds */
    UT_hash_handle hh;
};
typedef VECTOR(struct observed_node *) observed_node_vector;

/* Nodes without a zone label are in the zone "", which is never published. */
struct observed_zone {
    struct outage_target target;
    observed_node_vector sample;
    unsigned node_count;   /* without retired nodes */
    usec retirement_time;  /* NEVER while it has a ready Node */
    usec last_answer_time; /* 0 if none of its nodes has ever answered */
    UT_hash_handle hh;
};

/* All zero is valid. */
struct observations {
    struct observed_node *nodes; /* the Nodes that have an address, by name */
    struct observed_zone *zones;
    observed_node_vector ordered_nodes; /* by `name_hash`, which is independent of racks */
    unsigned node_count;                /* without retired nodes */
    /* When a node last fell silent or gained its first reporter, and the same for a zone. */
    usec node_suspicion_time, zone_suspicion_time;
};

/* Follows the Nodes of `cluster`, and chooses the samples. Invalidates pointers to nodes and zones.
 */
void observations_update_nodes(struct observations *observations, const struct cluster *cluster,
                               usec now);
void observations_release(struct observations *observations);
struct observed_node *observations_find_node(const struct observations *observations,
                                             const char *name);
/* Returns NULL for the zone "". */
struct observed_zone *observations_find_zone(const struct observations *observations,
                                             const char *name);

static inline bool observed_node_is_retired(const struct observed_node *node, usec now) {
    return now >= node->retirement_time;
}

static inline bool observed_node_is_ready(const struct observed_node *node) {
    return node->retirement_time == NEVER;
}
