#include "cluster/ejections.h"

#include "base/intern.h"

static int compare_backends(const void *a, const void *b) {
    const struct ejected_backend *left = a, *right = b;
    int order = address_compare(&left->address, &right->address);
    if (!order)
        order = COMPARE(left->port, right->port);
    return order ? order : strcmp(left->port_name, right->port_name);
}

static struct service_ejections *find_service(const struct ejection_set *set,
                                              const char *service_key) {
    struct service_ejections *ejections;
    HASH_FIND_STR(set->services, service_key, ejections);
    return ejections;
}

const struct service_ejections *ejection_set_find_service(const struct ejection_set *set,
                                                          const char *service_key) {
    return find_service(set, service_key);
}

size_t service_ejections_count(const struct service_ejections *ejections) {
    size_t count = 0;
    FOR_EACH(backend, ejections->backends)
        if (backend->port != SUSPECTED_PORT)
            count++;
    return count;
}

bool service_ejections_contain(const struct service_ejections *ejections,
                               const struct ejected_backend *backend) {
    return ejections && SEARCH(ejections->backends, backend, compare_backends);
}

void ejection_set_add(struct ejection_set *set, const char *service_key,
                      const struct ejected_backend *backend) {
    struct service_ejections *ejections = find_service(set, service_key);
    assert(!service_ejections_contain(ejections, backend));
    if (!ejections) {
        size_t key_size = strlen(service_key) + 1;
        ejections = allocate_zeroed(1, sizeof(*ejections) + key_size);
        memcpy(ejections->service_key, service_key, key_size);
        HASH_ADD_STR(set->services, service_key, ejections);
    }
    struct ejected_backend copy = *backend;
    copy.port_name = intern_string(backend->port_name);
    PUSH(ejections->backends, copy);
    SORT(ejections->backends, compare_backends);
    ejections->version = ++set->version;
}

static void remove_service(struct ejection_set *set, struct service_ejections *ejections) {
    UNHASH(set->services, ejections);
    FOR_EACH(backend, ejections->backends)
        intern_release(backend->port_name);
    RELEASE(ejections->backends);
    free(ejections);
}

void ejection_set_remove(struct ejection_set *set, const char *service_key,
                         const struct ejected_backend *backend) {
    struct service_ejections *ejections = find_service(set, service_key);
    assert(ejections);
    struct ejected_backend *stored = SEARCH(ejections->backends, backend, compare_backends);
    assert(stored);
    intern_release(stored->port_name);
    *stored = ejections->backends.items[--ejections->backends.count];
    SORT(ejections->backends, compare_backends);
    ejections->version = ++set->version;
    if (!ejections->backends.count)
        remove_service(set, ejections);
}

void ejection_set_release(struct ejection_set *set) {
    FOR_EACH_HASHED(ejections, set->services)
        remove_service(set, ejections);
}
