#include "drain/marked_endpoints.h"

#include "base/intern.h"

static_assert(offsetof(struct marked_endpoint, backend) == 0, "compare_frontends() orders them");

static struct frontend make_backend(const struct endpoint *endpoint, const struct port *port) {
    return (struct frontend){
        .address = endpoint->address, .port = port->number, .protocol = port->protocol};
}

static void add_endpoint(struct marked_endpoints *index, const struct cluster *cluster,
                         const struct slice *slice, const struct endpoint *endpoint) {
    const struct endpoint_attributes *attributes = endpoint->attributes;
    const char *node = attributes->node ? attributes->node->object.key : nullptr;
    const struct zone *zone = cluster_get_endpoint_zone(cluster, attributes);
    FOR_EACH(port, slice->ports)
        if (port->protocol == IPPROTO_TCP)
            PUSH(index->endpoints, (struct marked_endpoint){
                                       .backend = make_backend(endpoint, port),
                                       .is_local = strings_equal(node, cluster->self->object.key),
                                       .zone = intern_string(zone ? zone->name : nullptr),
                                       .node = intern_string(node),
                                       .service_key = intern_string(slice->service->object.key)});
}

static bool has_marked_endpoint(const struct cluster *model) {
    FOR_EACH_HASHED(attributes, model->attribute_sets)
        if (attributes->flags & (MARKED | UNREADY_IN_SHIFT))
            return true;
    return false;
}

static void add_endpoints(struct marked_endpoints *index, const struct cluster *cluster,
                          const struct cluster *model) {
    if (!has_marked_endpoint(model))
        return;
    FOR_EACH_OBJECT(slice, slice, model, KIND_SLICE)
        FOR_EACH(endpoint, slice->endpoints)
            if (endpoint->attributes->flags & (MARKED | UNREADY_IN_SHIFT))
                add_endpoint(index, cluster, slice, endpoint);
}

static void release_endpoint(const struct marked_endpoint *endpoint) {
    intern_release(endpoint->zone);
    intern_release(endpoint->node);
    intern_release(endpoint->service_key);
}

static void remove_exempt_and_duplicates(struct marked_endpoints *index) {
    struct marked_endpoint *items = index->endpoints.items;
    uint32_t count = 0;
    FOR_EACH(endpoint, index->endpoints) {
        if (endpoint->is_exempt || (count && compare_frontends(&items[count - 1], endpoint) == 0))
            release_endpoint(endpoint);
        else
            items[count++] = *endpoint;
    }
    index->endpoints.count = count;
}

static void exempt_offered_endpoints(struct marked_endpoints *index, const struct slice *slice) {
    FOR_EACH(endpoint, slice->endpoints) {
        if ((endpoint->attributes->flags & (READY | MARKED)) != READY)
            continue;
        FOR_EACH(port, slice->ports) {
            struct frontend backend = make_backend(endpoint, port);
            struct marked_endpoint *marked = SEARCH(index->endpoints, &backend, compare_frontends);
            if (marked)
                marked->is_exempt = true;
        }
    }
}

/* A Service with an address counts only if agents keep using its shifted endpoints. On the
 * backend's node, a connection that another node has translated looks direct. */
static void exempt_unshifted_services(struct marked_endpoints *index, const struct cluster *cluster,
                                      const struct cluster *headless, const struct router *router) {
    FOR_EACH_OBJECT(service, service, cluster, KIND_SERVICE) {
        const struct service_plan *plan = router_find_plan(router, service);
        if (!plan || !service->spec ||
            !(service->spec->ignores_shifts || service_plan_skips_shift(plan, FULL_SHIFTS) ||
              service_plan_falls_back(plan)))
            continue;
        for (const struct slice *slice = service->slices; slice; slice = slice->next)
            exempt_offered_endpoints(index, slice);
    }
    if (headless)
        FOR_EACH_OBJECT(slice, slice, headless, KIND_SLICE)
            exempt_offered_endpoints(index, slice);
}

static void add_other_nodes(struct marked_endpoints *index, const struct cluster *cluster) {
    FOR_EACH_OBJECT(node, node, cluster, KIND_NODE) {
        if (node == cluster->self)
            continue;
        FOR_EACH(address, node->info.addresses)
            PUSH(index->other_node_ranges, cidr_from_host(address));
        FOR_EACH(range, node->info.pod_cidrs)
            PUSH(index->other_node_ranges, *range);
    }
    cidrs_normalize(&index->other_node_ranges);
}

static bool has_local_endpoint(const struct marked_endpoints *index) {
    FOR_EACH(endpoint, index->endpoints)
        if (endpoint->is_local)
            return true;
    return false;
}

void marked_endpoints_rebuild(struct marked_endpoints *index, const struct cluster *cluster,
                              const struct cluster *headless, const struct router *router) {
    marked_endpoints_release(index);
    add_endpoints(index, cluster, cluster);
    if (headless)
        add_endpoints(index, cluster, headless);
    SORT(index->endpoints, compare_frontends);
    if (!index->endpoints.count)
        return;
    remove_exempt_and_duplicates(index);
    exempt_unshifted_services(index, cluster, headless, router);
    remove_exempt_and_duplicates(index);
    if (has_local_endpoint(index))
        add_other_nodes(index, cluster);
}

const struct marked_endpoint *marked_endpoints_find(const struct marked_endpoints *index,
                                                    const struct frontend *backend) {
    return SEARCH(index->endpoints, backend, compare_frontends);
}

static int compare_address_to_range(const void *address, const void *range) {
    return cidr_contains(range, address)
               ? 0
               : address_compare(address, &((const struct cidr *)range)->address);
}

bool marked_endpoints_is_on_other_node(const struct marked_endpoints *index,
                                       const struct address *client) {
    return SEARCH(index->other_node_ranges, client, compare_address_to_range);
}

void marked_endpoints_release(struct marked_endpoints *index) {
    FOR_EACH(endpoint, index->endpoints)
        release_endpoint(endpoint);
    RELEASE(index->endpoints);
    RELEASE(index->other_node_ranges);
}
