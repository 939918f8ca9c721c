/* Bounds the memory that Services can take, in the agent and in the kernel. The size of a Service
 * is frontends x (endpoints + source ranges + FRONTEND_SIZE), summed over its families. */
#pragma once

#include "base/log.h"
#include "cluster/objects.h"

/* A frontend takes about as much memory as this many backends. */
constexpr uint64_t FRONTEND_SIZE = 5;
constexpr uint64_t SERVICE_SIZE_LIMIT = 1'000'000;
/* Below the total, so that one tenant cannot stop the Services of others from growing. */
constexpr uint64_t NAMESPACE_SIZE_LIMIT = 3'000'000;
constexpr uint64_t TOTAL_SIZE_LIMIT = 4'000'000;

/* The sizes of the admitted Services. All zero is valid. */
struct size_budget {
    struct namespace_size *namespaces;
    uint64_t total_size;
};

/* Takes time in proportion to the Service's objects, not to the result. */
uint64_t limits_get_service_size(const struct service *service, bool ignores_external_ips);
/* Records that the Service with `key` goes from `previous_size` to `size`, unless a limit forbids
 * it. */
int size_budget_resize(struct size_budget *budget, const char *key, uint64_t previous_size,
                       uint64_t size, struct error *error);
void size_budget_release(struct size_budget *budget);
