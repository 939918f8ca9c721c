/* The endpoints of one Service port in one family, from all of the Service's slices. */
#pragma once

#include "cluster/objects.h"

struct port_endpoint {
    struct address address;
    uint16_t port;
    const struct endpoint_attributes *attributes;
};
typedef VECTOR(struct port_endpoint) port_endpoint_vector;

struct port_query {
    const struct service *service;
    const struct port *port;
    enum family family;
};

/* As a query's `port`, it selects the slices without ports, which a headless Service can have. */
extern const struct port absent_port;

/* The port number of the endpoints of `slice`, or 0 if the query does not select it. */
uint16_t slice_get_target_port(const struct slice *slice, struct port_query query);
/* Replaces `endpoints` with a list sorted by address and port, without duplicates. */
void port_endpoints_list(struct port_query query, const struct node *self,
                         port_endpoint_vector *endpoints);
/* NULL if none has this address and port. */
const struct port_endpoint *port_endpoints_find(const port_endpoint_vector *endpoints,
                                                const struct address *address, uint16_t port);
/* The attributes of an endpoint with this address in any port of `service`, or NULL. */
const struct endpoint_attributes *service_find_endpoint(const struct service *service,
                                                        const struct address *address);
