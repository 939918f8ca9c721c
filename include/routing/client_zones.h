/* The load on a port's endpoints from all Nodes, where each routes by its own zone and name. */
#pragma once

#include "routing/node_distribution.h"
#include "routing/port_endpoints.h"

/* The Nodes of one zone, or those without a zone. Every Node counts as sending equal traffic. */
struct client_zone {
    const struct node *representative;
    size_t node_count;
    struct node_distribution distribution; /* as the agent of `representative` computes it */
};
typedef VECTOR(struct client_zone) client_zone_vector;

void client_zones_list(const struct cluster *cluster, client_zone_vector *zones);
/* Adds to each of `loads` that endpoint's part of all new connections. They are in the order of a
 * port plan's backends. */
void client_zones_add_loads(const client_zone_vector *zones, struct port_query query,
                            const shift_set *shifts, double *loads);
void client_zones_release(client_zone_vector *zones);
