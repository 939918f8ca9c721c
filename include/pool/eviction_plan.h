/* Which Pods of a batch may be evicted now, and what the others wait for. It does no I/O. */
#pragma once

#include "pool/blocker.h"
#include "pool/obstacles.h"

/* An agent counts a connection at most this long after its port has gained a better backend. */
constexpr usec CONNECTION_COUNT_DELAY = 2 * SECOND;

/* What the agents say about the connections to the batch. */
struct connection_state {
    usec shift_time;    /* since when the batch has been excluded */
    usec poll_time;     /* of the oldest count, or 0 unless every node has counted */
    int64_t count;      /* a lower bound if `poll_time` is 0 */
    bool has_timed_out; /* nothing else has blocked the drain for connectionTimeoutSeconds */
};

struct eviction_inputs {
    const struct cluster *cluster;
    const struct workloads *workloads;
    const struct pool_spec *spec;
    const struct pool_batch *batch;
    const workload_record_vector *surges;
    const string_vector *nodes; /* those of the batch that are still in the pool */
    struct connection_state connections;
    const char *own_pod_name; /* of the Pod that this controller may run in, or NULL */
    usec now;
    usec clock_offset; /* the API server's clock minus ours */
    /* Long enough after the last Pod has gone that any controller has created its replacement. */
    bool has_settled;
};

struct eviction_plan {
    pod_vector evictions;
    string_vector surge_keys; /* the Deployments that need one more replica */
    struct blocker blocker;   /* none once the batch is finished */
};

/* The Pods that the batch has yet to remove, terminating ones included. */
pod_vector batch_collect_pods(const struct eviction_inputs *inputs);
/* Records the workloads of `pods` with their available Pods. */
void batch_record_workloads(struct pool_batch *batch, const struct workloads *workloads,
                            const pod_vector *pods);
/* The same inputs choose the same Pods. So a decision that precedes the watch event of an eviction
 * repeats that eviction, and adds none. */
struct eviction_plan eviction_plan_build(const struct eviction_inputs *inputs,
                                         const pod_vector *pods);
void eviction_plan_release(struct eviction_plan *plan);
