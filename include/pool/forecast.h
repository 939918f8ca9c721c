/* What a drain would meet when it evicts the Pods of a pool. */
#pragma once

#include "pool/obstacles.h"

struct pod_forecast {
    const struct pod *pod;
    enum pod_risk risks;
    enum pod_risk blocking_risks; /* those that the spec does not accept */
    bool is_endpoint, can_surge;
};

struct budget_forecast {
    const struct budget *budget;
    unsigned pod_count;        /* in the pool */
    int32_t minimum_pod_count; /* with the autoscalers of those Pods at their minimum */
    bool blocks_now, blocks_at_minimum;
    bool is_solved_by_surge;
};

/* A workload that has too few ready Pods for the eviction of one. */
struct workload_forecast {
    const char *key;
    int32_t available_count, required_count; /* before an eviction */
};

struct forecast {
    VECTOR(struct pod_forecast) pods;           /* only those with a risk, sorted by key */
    VECTOR(struct budget_forecast) budgets;     /* only those that block, sorted by key */
    VECTOR(struct workload_forecast) workloads; /* sorted by key */
};

/* `pods` are those that the drain evicts from `node_names`. This reorders them. */
struct forecast forecast_compute(const struct cluster *cluster, const struct workloads *workloads,
                                 const struct pool_spec *spec, const string_vector *node_names,
                                 pod_vector *pods);
void forecast_release(struct forecast *forecast);

/* Whether a drain of the sorted `pool_nodes` waits for the end of `shift`. */
bool shift_blocks_pool_drain(const struct shift *shift, const string_vector *pool_nodes);
