/* Pods, with the objects that decide whether they may be evicted. Agents do not read these. */
#pragma once

#include "base/multimap.h"
#include "decode/object_table.h"

enum workload_kind {
    WORKLOAD_PODS,
    WORKLOAD_BUDGETS,
    WORKLOAD_DEPLOYMENTS,
    WORKLOAD_STATEFUL_SETS,
    WORKLOAD_AUTOSCALERS,
    WORKLOAD_KIND_COUNT,
};

/* A workload is the controller of some Pods. Its key is like "Deployment shop/web". */
struct workloads {
    struct object_table tables[WORKLOAD_KIND_COUNT];
    struct object_sink sinks[WORKLOAD_KIND_COUNT];
    struct multimap pods_by_node, pods_by_workload, budgets_by_label;
    struct multimap replica_counts_by_workload, autoscalers_by_workload;
};

static inline char *workload_build_key(const char *kind, const char *namespace, const char *name) {
    return format_string("%s %s/%s", string_or_default(kind, ""),
                         string_or_default(namespace, "default"), string_or_default(name, ""));
}
