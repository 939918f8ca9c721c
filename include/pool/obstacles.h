/* Why a Pod cannot be evicted however long the drain waits. `pool plan` and the controller agree
 * on it by calling these functions. */
#pragma once

#include "pool/pool_drain.h"
#include "workloads/workloads.h"

enum pod_risk : uint8_t {
    RISK_SEVERAL_BUDGETS = 1 << 0, /* the Eviction API refuses it */
    RISK_UNMANAGED = 1 << 1,       /* nothing replaces it */
    RISK_LOCAL_STORAGE = 1 << 2,   /* its emptyDir volumes are lost */
    RISK_SINGLE_REPLICA = 1 << 3,  /* its workload is down until it is replaced */
};

/* The sorted addresses of the endpoints on `node_names`. */
address_vector collect_endpoint_addresses(const struct cluster *cluster,
                                          const string_vector *node_names);
bool pod_is_endpoint(const struct pod *pod, const address_vector *endpoint_addresses);

/* `summary` is that of the Pod's workload, or NULL if it has none. */
enum pod_risk pod_find_risks(const struct pod *pod, const struct workload_summary *summary,
                             size_t budget_count);
/* The risks that `spec` does not accept. A single replica counts only if it is an endpoint and
 * cannot surge. */
enum pod_risk pod_select_blocking_risks(enum pod_risk risks, const struct pool_spec *spec,
                                        const struct workload_summary *summary, bool is_endpoint);
