/* PodDisruptionBudgets, and the rules by which the Eviction API applies them. */
#pragma once

#include "workloads/pods.h"

enum budget_rule : uint8_t { BUDGET_NO_RULE, BUDGET_MIN_AVAILABLE, BUDGET_MAX_UNAVAILABLE };

struct budget {
    struct object object;
    const char *namespace; /* interned; NULL without a selector, which matches no Pod */
    struct multimap_link label_link;
    label_selector selector;
    enum budget_rule rule;
    int64_t amount;
    bool is_percentage;
    bool always_evicts_unhealthy;
    int32_t disruptions_allowed; /* 0 while the status is of an earlier generation */
    int32_t current_healthy, desired_healthy, expected_pods;
};

typedef VECTOR(const struct budget *) budget_vector;

extern const struct entry_type budget_entry_type;

/* Orders the items of a budget_vector by key. */
int compare_budgets(const void *a, const void *b);
/* Adds the budgets that the Eviction API reads for `pod`, and sorts `budgets`. With more than one
 * it refuses. */
void budgets_find_for_pod(const struct workloads *workloads, const struct pod *pod,
                          budget_vector *budgets);
/* `evicted_count` Pods of the budget have been evicted since its status was written. */
bool budget_blocks_eviction(const struct budget *budget, const struct pod *pod,
                            int32_t evicted_count);

/* Whether it would allow a disruption if it expected `pod_count` Pods, and all were healthy. */
bool budget_allows_disruption_at(const struct budget *budget, int32_t pod_count);

/* Whether it would allow no disruption even with all `replicas` of its workload healthy. */
bool budget_requires_all_pods(const struct budget *budget, int32_t replicas);
/* Whether that is so, and one more replica would change it. */
bool budget_is_solved_by_surge(const struct budget *budget, int32_t replicas);
