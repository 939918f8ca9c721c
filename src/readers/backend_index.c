#include "readers/backend_index.h"

#include "decode/backends.h"

struct stored_route {
    struct object object;
    struct multimap_link *links; /* one for each backend */
    uint32_t link_count;
};

bool backend_index_contains(const struct backend_index *index, const char *service_key) {
    return multimap_find(&index->routes_by_backend, service_key) != nullptr;
}

static void fill_route(void *context, void *entry, const void *previous,
                       const struct object_change *change) {
    struct backend_index *index = context;
    struct stored_route *route = entry;
    AUTO(strings_release) string_vector service_keys = {};
    decode_backends(change->message, &service_keys);
    route->links = allocate_zeroed(service_keys.count, sizeof(*route->links));
    FOR_EACH(key, service_keys) {
        bool is_new = !backend_index_contains(index, *key);
        multimap_add(&index->routes_by_backend, *key, &route->links[route->link_count++], route);
        if (is_new)
            callback_run(index->changed);
    }
}

static void clear_route(void *context, void *entry) {
    struct backend_index *index = context;
    struct stored_route *route = entry;
    FOR_EACH_IN(link, route->links, route->link_count) {
        bool is_last = multimap_is_only_link(link);
        multimap_remove(&index->routes_by_backend, link);
        if (is_last)
            callback_run(index->changed);
    }
    free(route->links);
}

struct object_table backend_index_make_table(struct backend_index *index) {
    static const struct entry_type route_type = {
        .size = sizeof(struct stored_route), .fill = fill_route, .clear = clear_route};
    return (struct object_table){
        .type = &route_type, .context = index, .is_quiet = index->is_quiet};
}
