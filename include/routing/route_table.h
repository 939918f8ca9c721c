/* Which route is active for each frontend. When several Services have the same frontend, the result
 * depends only on the objects and not on the order of their arrival, so every node agrees. */
#pragma once

#include "routing/service_plan.h"

struct route_table {
    struct route *active;
    frontend_vector changed; /* frontends that have lost a candidate, or gained a second one */
};

/* A route must not move while it is in the table. Removing it twice has no effect. */
void route_table_add(struct route_table *table, struct route *route);
void route_table_remove(struct route_table *table, struct route *route);
/* Activates the right route for each of `changed`, and returns those frontends, each once. The two
 * functions below need this after any addition or removal. */
frontend_vector route_table_apply_changes(struct route_table *table);
/* The active route, which heads the list of candidates; or NULL. */
struct route *route_table_find(const struct route_table *table, const struct frontend *frontend);
/* The active route that a packet to `destination` takes, which may be a NodePort's. */
const struct route *route_table_match(const struct route_table *table, struct node_port_scope scope,
                                      const struct frontend *destination);
void route_table_release(struct route_table *table);
