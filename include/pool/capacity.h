/* What the Pods of a pool need, and what the other nodes offer. Only a plan reads this. Its sinks
 * take one list each, and pass Nodes on to the cluster and Pods to the workload model. */
#pragma once

#include "pool/node_constraints.h"
#include "pool/resources.h"
#include "workloads/workloads.h"

/* A node outside the pool. */
struct node_capacity {
    label_vector labels;
    taint_vector taints;
    resource_vector free; /* allocatable, less the requests of its Pods */
    bool is_schedulable;
    UT_hash_handle hh;
    char name[];
};

/* A Pod of the pool that a drain evicts, and that has neither finished nor been deleted. */
struct pod_demand {
    const struct pod *pod;
    resource_vector requests;
    struct node_affinity affinity;
    toleration_vector tolerations;
    string_vector claims; /* "namespace/name" */
    bool has_host_path;
};

struct bound_volume {
    struct object object;
    struct multimap_link claim_link;
    struct node_affinity affinity;
    bool is_host_path;
};

struct capacity {
    struct cluster *cluster;
    struct workloads *workloads;
    const string_vector *pool_nodes; /* sorted */
    struct node_capacity *nodes;
    VECTOR(struct pod_demand) demands;
    struct object_table volumes;
    struct multimap volumes_by_claim;
    struct object_sink node_sink, pod_sink, volume_sink;
};

/* `capacity` must not move afterwards, and borrows the other arguments. */
void capacity_init(struct capacity *capacity, struct cluster *cluster, struct workloads *workloads,
                   const string_vector *pool_nodes);
/* Accepts a zeroed one. */
void capacity_release(struct capacity *capacity);
/* NULL if no PersistentVolume is bound to `claim`. */
const struct bound_volume *capacity_find_volume(const struct capacity *capacity, const char *claim);
/* Whether the Pod mounts a directory of its node, itself or through a PersistentVolume. */
bool capacity_uses_host_path(const struct capacity *capacity, const struct pod_demand *demand);
