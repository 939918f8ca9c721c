#include "routing/limits.h"

#include <inttypes.h>

struct namespace_size {
    uint64_t size;
    UT_hash_handle hh;
    char name[]; /* not terminated */
};

static uint64_t count_addresses(const address_vector *addresses, enum family family) {
    uint64_t count = 0;
    FOR_EACH(address, *addresses)
        if (address_get_family(address) == family)
            count++;
    return count;
}

static uint64_t count_frontends(const struct service_spec *spec, enum family family,
                                bool ignores_external_ips) {
    uint64_t address_count = 1 + count_addresses(&spec->balancer_ips, family);
    if (!ignores_external_ips)
        address_count += count_addresses(&spec->external_ips, family);
    uint64_t count = address_count * spec->ports.count;
    FOR_EACH(port, spec->ports)
        if (port->node_port)
            count++;
    return count;
}

/* An empty slice counts as one, because each port has to visit it. */
static uint64_t count_endpoints(const struct service *service, enum family family) {
    uint64_t count = 0;
    for (const struct slice *slice = service->slices; slice; slice = slice->next)
        if (slice->family == family)
            count += slice->endpoints.count ? slice->endpoints.count : 1;
    return count;
}

uint64_t limits_get_service_size(const struct service *service, bool ignores_external_ips) {
    const struct service_spec *spec = service->spec;
    uint64_t size = 0;
    /* Source ranges may come to include the balancer's own addresses. */
    uint64_t range_count =
        spec->source_ranges.count ? spec->source_ranges.count + spec->balancer_ips.count : 0;
    FOR_EACH(cluster_ip, spec->cluster_ips) {
        enum family family = address_get_family(cluster_ip);
        size += count_frontends(spec, family, ignores_external_ips) *
                (count_endpoints(service, family) + range_count + FRONTEND_SIZE);
    }
    return size;
}

static int report_excess(uint64_t size, uint64_t limit, const char *scope, struct error *error) {
    return FAIL(error,
                "its size, frontends x (endpoints + source ranges + %" PRIu64 "), is %" PRIu64
                ", which exceeds the limit of %" PRIu64 " for %s",
                FRONTEND_SIZE, size, limit, scope);
}

int size_budget_resize(struct size_budget *budget, const char *key, uint64_t previous_size,
                       uint64_t size, struct error *error) {
    size_t name_length = strcspn(key, "/");
    struct namespace_size *namespace;
    HASH_FIND(hh, budget->namespaces, key, name_length, namespace);
    uint64_t namespace_size = (namespace ? namespace->size : 0) - previous_size + size;
    uint64_t total_size = budget->total_size - previous_size + size;
    if (size > SERVICE_SIZE_LIMIT)
        return report_excess(size, SERVICE_SIZE_LIMIT, "one Service", error);
    if (namespace_size > NAMESPACE_SIZE_LIMIT)
        return report_excess(size, NAMESPACE_SIZE_LIMIT, "the sum of a namespace's Services",
                             error);
    if (total_size > TOTAL_SIZE_LIMIT)
        return report_excess(size, TOTAL_SIZE_LIMIT, "the sum of all Services", error);

    if (!namespace) {
        namespace = allocate_zeroed(1, sizeof(*namespace) + name_length);
        memcpy(namespace->name, key, name_length);
        HASH_ADD_KEYPTR(hh, budget->namespaces, namespace->name, name_length, namespace);
    }
    budget->total_size = total_size;
    namespace->size = namespace_size;
    if (!namespace_size) {
        UNHASH(budget->namespaces, namespace);
        free(namespace);
    }
    return 0;
}

void size_budget_release(struct size_budget *budget) {
    FOR_EACH_HASHED(namespace, budget->namespaces) {
        UNHASH(budget->namespaces, namespace);
        free(namespace);
    }
}
