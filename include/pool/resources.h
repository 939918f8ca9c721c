/* Amounts of cpu, memory and other resources, as the scheduler counts them. */
#pragma once

#include "decode/message.h"

struct resource_amount {
    const char *name; /* interned */
    double amount;    /* a whole number: millicores for cpu, and otherwise bytes or units */
};

typedef VECTOR(struct resource_amount) resource_vector;

void resources_decode(resource_vector *resources, K8s__ResourceEntry *const *entries, size_t count);
/* What the Pod takes of its node, including one of the resource "pods". */
resource_vector resources_compute_pod_requests(const K8s__PodDemand__Spec *spec);
/* 0 if it is absent. `name` is interned. */
double resources_get_amount(const resource_vector *resources, const char *name);
/* Adds `factor` times `amounts` to `total`. */
void resources_add(resource_vector *total, const resource_vector *amounts, double factor);
bool resources_cover(const resource_vector *available, const resource_vector *requests);
/* Saturates at a value that an int64_t holds. */
int64_t resources_round_amount(double amount);
void resources_release(resource_vector *resources);
