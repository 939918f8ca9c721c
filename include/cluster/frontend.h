/* An address, port and protocol that clients connect to. */
#pragma once

#include "base/address.h"

/* Has no padding, so that it can be a hash key. A NodePort has its family's any-address. */
struct frontend {
    struct address address;
    uint16_t port;
    uint16_t protocol;
};

typedef VECTOR(struct frontend) frontend_vector;

/* Where NodePorts are served: on the host's addresses that lie in the ranges. */
struct node_port_scope {
    const cidr_vector *ranges;
    const address_vector *host_addresses;
};

int compare_frontends(const void *a, const void *b);
void frontends_sort_unique(frontend_vector *frontends);
/* `sorted` is ordered by compare_frontends(). NULL if it lacks `frontend`. */
struct frontend *frontends_find(const frontend_vector *sorted, const struct frontend *frontend);
bool node_port_scope_contains(struct node_port_scope scope, const struct address *address);
/* The NodePort with the port and protocol of `destination`. */
struct frontend frontend_as_node_port(const struct frontend *destination);
/* "10.96.0.1:80/TCP" or "IPv4 NodePort 30080/TCP". */
char *frontend_to_string(const struct frontend *frontend);
