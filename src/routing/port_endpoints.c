#include "routing/port_endpoints.h"

static int compare_destinations(const void *a, const void *b) {
    const struct port_endpoint *left = a, *right = b;
    int order = address_compare(&left->address, &right->address);
    return order ? order : COMPARE(left->port, right->port);
}

/* Of two entries for one address and port, the healthier one counts. The comparison of keys only
 * makes the result independent of the order of slices. */
static bool is_preferred(const struct endpoint_attributes *a, const struct endpoint_attributes *b,
                         const struct node *self) {
    enum endpoint_flags difference = a->flags ^ b->flags;
    if (difference & TERMINATING)
        return !(a->flags & TERMINATING);
    if (difference & READY)
        return a->flags & READY;
    if (difference & SERVING)
        return a->flags & SERVING;
    if ((a->node == self) != (b->node == self))
        return a->node == self;
    if (a->hh.keylen != b->hh.keylen)
        return a->hh.keylen > b->hh.keylen;
    return memcmp(a->key, b->key, a->hh.keylen) > 0;
}

static void remove_duplicates(port_endpoint_vector *endpoints, const struct node *self) {
    uint32_t count = 0;
    FOR_EACH(endpoint, *endpoints) {
        struct port_endpoint *last = count ? &endpoints->items[count - 1] : nullptr;
        if (!last || compare_destinations(last, endpoint) != 0)
            endpoints->items[count++] = *endpoint;
        else if (is_preferred(endpoint->attributes, last->attributes, self))
            *last = *endpoint;
    }
    endpoints->count = count;
}

const struct port absent_port = {.name = "", .number = UINT16_MAX};

uint16_t slice_get_target_port(const struct slice *slice, struct port_query query) {
    if (slice->family != query.family)
        return 0;
    if (query.port == &absent_port)
        return slice->ports.count ? 0 : absent_port.number;
    const struct port *port = SEARCH(slice->ports, query.port, compare_ports);
    return port ? port->number : 0;
}

void port_endpoints_list(struct port_query query, const struct node *self,
                         port_endpoint_vector *endpoints) {
    size_t slice_count = 0;
    endpoints->count = 0;
    for (const struct slice *slice = query.service->slices; slice; slice = slice->next) {
        uint16_t port = slice_get_target_port(slice, query);
        if (!port)
            continue;
        slice_count++;
        FOR_EACH(endpoint, slice->endpoints)
            PUSH(*endpoints, (struct port_endpoint){.address = endpoint->address,
                                                    .port = port,
                                                    .attributes = endpoint->attributes});
    }
    if (slice_count > 1)
        SORT(*endpoints, compare_destinations);
    remove_duplicates(endpoints, self);
}

const struct port_endpoint *port_endpoints_find(const port_endpoint_vector *endpoints,
                                                const struct address *address, uint16_t port) {
    struct port_endpoint key = {.address = *address, .port = port};
    return SEARCH(*endpoints, &key, compare_destinations);
}

const struct endpoint_attributes *service_find_endpoint(const struct service *service,
                                                        const struct address *address) {
    struct endpoint key = {.address = *address};
    for (const struct slice *slice = service->slices; slice; slice = slice->next) {
        const struct endpoint *found = SEARCH(slice->endpoints, &key, compare_endpoints);
        if (found)
            return found->attributes;
    }
    return nullptr;
}
