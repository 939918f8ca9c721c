#include "routing/route_table.h"

/* The API server allocates a ClusterIP, whereas anyone may write any externalIP. So the owner of a
 * ClusterIP always wins, and otherwise the older Service. */
static bool takes_precedence(const struct route *a, const struct route *b) {
    if ((a->role == ROLE_CLUSTER_IP) != (b->role == ROLE_CLUSTER_IP))
        return a->role == ROLE_CLUSTER_IP;
    if (a->service->created != b->service->created)
        return a->service->created < b->service->created;
    if (a->service != b->service)
        return strcmp(route_get_service_key(a), route_get_service_key(b)) < 0;
    if (a->role != b->role)
        return a->role < b->role;
    return a->port_index < b->port_index;
}

struct route *route_table_find(const struct route_table *table, const struct frontend *frontend) {
    struct route *route;
    HASH_FIND(hh, table->active, frontend, sizeof(*frontend), route);
    return route;
}

const struct route *route_table_match(const struct route_table *table, struct node_port_scope scope,
                                      const struct frontend *destination) {
    const struct route *route = route_table_find(table, destination);
    if (route || !node_port_scope_contains(scope, &destination->address))
        return route;
    struct frontend node_port = frontend_as_node_port(destination);
    return route_table_find(table, &node_port);
}

static void replace_active(struct route_table *table, struct route *previous, struct route *next) {
    if (previous == next)
        return;
    if (previous) {
        previous->is_active = false;
        UNHASH(table->active, previous);
    }
    if (next) {
        next->is_active = true;
        HASH_ADD(hh, table->active, frontend, sizeof(next->frontend), next);
    }
}

void route_table_add(struct route_table *table, struct route *route) {
    struct route *active = route_table_find(table, &route->frontend), *first = active;
    DL_APPEND(first, route);
    replace_active(table, active, first);
    if (active)
        PUSH(table->changed, route->frontend);
}

void route_table_remove(struct route_table *table, struct route *route) {
    if (!route->prev)
        return;
    struct route *active = route_table_find(table, &route->frontend), *first = active;
    assert(active);
    DL_DELETE(first, route);
    route->prev = route->next = nullptr;
    replace_active(table, active, first);
    PUSH(table->changed, route->frontend);
}

static void elect_route(struct route_table *table, const struct frontend *frontend) {
    struct route *active = route_table_find(table, frontend), *first = active, *winner = active;
    for (struct route *route = first; route; route = route->next)
        if (takes_precedence(route, winner))
            winner = route;
    if (winner == active)
        return;
    DL_DELETE(first, winner);
    DL_PREPEND(first, winner);
    replace_active(table, active, winner);
}

frontend_vector route_table_apply_changes(struct route_table *table) {
    frontend_vector changed = table->changed;
    table->changed = (frontend_vector){};
    frontends_sort_unique(&changed);
    FOR_EACH(frontend, changed)
        elect_route(table, frontend);
    return changed;
}

void route_table_release(struct route_table *table) {
    HASH_CLEAR(hh, table->active);
    RELEASE(table->changed);
}
