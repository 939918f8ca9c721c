#include "cluster/frontend.h"

#include "cluster/objects.h"

int compare_frontends(const void *a, const void *b) {
    return memcmp(a, b, sizeof(struct frontend));
}

void frontends_sort_unique(frontend_vector *frontends) {
    SORT_UNIQUE(*frontends, compare_frontends);
}

struct frontend *frontends_find(const frontend_vector *sorted, const struct frontend *frontend) {
    return SEARCH(*sorted, frontend, compare_frontends);
}

bool node_port_scope_contains(struct node_port_scope scope, const struct address *address) {
    struct cidr loopback = cidr_make_loopback(address_get_family(address));
    return cidrs_contain(scope.ranges, address) && !cidr_contains(&loopback, address) &&
           addresses_contain(scope.host_addresses, address);
}

struct frontend frontend_as_node_port(const struct frontend *destination) {
    struct frontend node_port = *destination;
    node_port.address = address_make_any(address_get_family(&destination->address));
    return node_port;
}

char *frontend_to_string(const struct frontend *frontend) {
    const char *protocol = protocol_to_string((uint8_t)frontend->protocol);
    if (address_is_any(&frontend->address))
        return format_string("%s NodePort %u/%s",
                             family_to_string(address_get_family(&frontend->address)),
                             frontend->port, protocol);
    return format_string("%s/%s", address_port_to_string(&frontend->address, frontend->port).text,
                         protocol);
}
