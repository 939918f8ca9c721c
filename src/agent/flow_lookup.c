#include "agent/flow_lookup.h"

const struct route *agent_match_route(const struct agent *agent, const struct flow *flow) {
    const struct route_table *routes = &agent->router.routes;
    const struct frontend *destination = &flow->original_destination;
    const struct route *route = route_table_find(routes, destination);
    if (route)
        return route;
    const struct table *table = &agent->dataplane.tables[address_get_family(&flow->backend)];
    return route_table_match(routes, table_get_node_port_scope(table, host_get_recent_addresses()),
                             destination);
}
