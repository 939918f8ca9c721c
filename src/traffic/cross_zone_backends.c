#include "traffic/cross_zone_backends.h"

struct cross_zone_backend {
    struct address address;
    bool is_used;
    UT_hash_handle hh;
};

static void remove_backend(struct cross_zone_backends *backends,
                           struct cross_zone_backend *backend) {
    UNHASH(backends->table, backend);
    free(backend);
}

bool cross_zone_backends_record_use(struct cross_zone_backends *backends,
                                    const struct address *address, enum backend_locality locality) {
    struct cross_zone_backend *backend;
    HASH_FIND(hh, backends->table, address, sizeof(*address), backend);
    if (locality == BACKEND_SAME_ZONE) {
        if (backend)
            remove_backend(backends, backend);
        return false;
    }
    if (!backend && locality == BACKEND_CROSS_ZONE &&
        HASH_COUNT(backends->table) < CROSS_ZONE_BACKEND_LIMIT) {
        backend = NEW(struct cross_zone_backend);
        backend->address = *address;
        HASH_ADD(hh, backends->table, address, sizeof(*address), backend);
    }
    if (backend)
        backend->is_used = true;
    return backend || locality == BACKEND_CROSS_ZONE;
}

void cross_zone_backends_remove_unused(struct cross_zone_backends *backends) {
    FOR_EACH_HASHED(backend, backends->table) {
        if (backend->is_used)
            backend->is_used = false;
        else
            remove_backend(backends, backend);
    }
}

void cross_zone_backends_release(struct cross_zone_backends *backends) {
    FOR_EACH_HASHED(backend, backends->table)
        remove_backend(backends, backend);
}
