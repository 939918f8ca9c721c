/* An index of the TCP ports of the endpoints whose direct connections a drain may end: those that
 * are marked in their slices, or have turned unready there. It omits a port that another Service
 * still offers, because the client may have found it there and would reconnect. */
#pragma once

#include "routing/router.h"

struct marked_endpoint {
    struct frontend backend;
    bool is_local;           /* on this node */
    bool is_exempt;          /* only during a rebuild */
    const char *zone, *node; /* interned; empty if unknown */
    const char *service_key; /* interned; one of its Services */
};

/* All zero is valid. */
struct marked_endpoints {
    VECTOR(struct marked_endpoint) endpoints; /* sorted */
    /* The addresses and Pod ranges of the other nodes, sorted. Empty without a local endpoint. */
    cidr_vector other_node_ranges;
};

/* `headless` holds the slices of headless Services, and may be NULL. */
void marked_endpoints_rebuild(struct marked_endpoints *index, const struct cluster *cluster,
                              const struct cluster *headless, const struct router *router);
const struct marked_endpoint *marked_endpoints_find(const struct marked_endpoints *index,
                                                    const struct frontend *backend);
bool marked_endpoints_is_on_other_node(const struct marked_endpoints *index,
                                       const struct address *client);
void marked_endpoints_release(struct marked_endpoints *index);
