#include "workloads/workloads.h"

#define NAMESPACED_KIND(kind, version, resource, message)                                          \
    {.name = (kind),                                                                               \
     .api_version = (version),                                                                     \
     .plural = (resource),                                                                         \
     .type = &k8s__##message##__descriptor,                                                        \
     .namespaced = true}

const struct kind_info workload_kinds[WORKLOAD_KIND_COUNT] = {
    [WORKLOAD_PODS] = NAMESPACED_KIND("Pod", "v1", "pods", pod),
    [WORKLOAD_BUDGETS] = NAMESPACED_KIND("PodDisruptionBudget", "policy/v1", "poddisruptionbudgets",
                                         pod_disruption_budget),
    [WORKLOAD_DEPLOYMENTS] = NAMESPACED_KIND("Deployment", "apps/v1", "deployments", deployment),
    [WORKLOAD_STATEFUL_SETS] =
        NAMESPACED_KIND("StatefulSet", "apps/v1", "statefulsets", stateful_set),
    [WORKLOAD_AUTOSCALERS] = NAMESPACED_KIND("HorizontalPodAutoscaler", "autoscaling/v1",
                                             "horizontalpodautoscalers", horizontal_pod_autoscaler),
};

struct workloads *workloads_new(struct callback changed) {
    static const struct entry_type *const entry_types[WORKLOAD_KIND_COUNT] = {
        [WORKLOAD_PODS] = &pod_entry_type,
        [WORKLOAD_BUDGETS] = &budget_entry_type,
        [WORKLOAD_DEPLOYMENTS] = &deployment_entry_type,
        [WORKLOAD_STATEFUL_SETS] = &stateful_set_entry_type,
        [WORKLOAD_AUTOSCALERS] = &autoscaler_entry_type,
    };
    struct workloads *workloads = NEW(struct workloads);
    for (enum workload_kind kind = 0; kind < WORKLOAD_KIND_COUNT; kind++) {
        workloads->tables[kind] = (struct object_table){
            .type = entry_types[kind], .context = workloads, .changed = changed};
        workloads->sinks[kind] =
            object_table_make_sink(&workloads->tables[kind], &workload_kinds[kind]);
    }
    return workloads;
}

void workloads_free(struct workloads *workloads) {
    if (!workloads)
        return;
    FOR_EACH_IN(table, workloads->tables, WORKLOAD_KIND_COUNT) {
        table->changed = (struct callback){};
        object_table_clear(table);
    }
    free(workloads);
}
