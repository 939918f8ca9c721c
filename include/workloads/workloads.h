/* Creates the tables of the workload model. A listing or a reflector feeds each of its sinks. */
#pragma once

#include "workloads/budgets.h"
#include "workloads/replicas.h"

extern const struct kind_info workload_kinds[WORKLOAD_KIND_COUNT];

struct workloads *workloads_new(struct callback changed);
/* Accepts NULL. */
void workloads_free(struct workloads *workloads);
