#include "agent/traffic_setup.h"

#include "agent/flow_lookup.h"

static enum backend_locality get_locality(const struct agent *agent, const struct port_plan *plan,
                                          const struct flow *flow) {
    const struct backend *backend =
        port_plan_find_backend(plan, &flow->backend, flow->backend_port);
    if (!backend)
        return BACKEND_UNLISTED;
    const struct zone *own_zone = agent->cluster->self->info.zone;
    const char *zone_name = port_plan_get_class(plan, backend)->zone;
    return own_zone && zone_name && zone_name != own_zone->name ? BACKEND_CROSS_ZONE
                                                                : BACKEND_SAME_ZONE;
}

static struct flow_attribution attribute_flow(void *context, const struct flow *flow) {
    const struct agent *agent = context;
    const struct route *route = agent_match_route(agent, flow);
    if (!route)
        return (struct flow_attribution){};
    return (struct flow_attribution){.service_key = route_get_service_key(route),
                                     .locality =
                                         get_locality(agent, route_get_port(route)->plan, flow)};
}

void traffic_setup_initialize(struct agent *agent) {
    agent->traffic_meter =
        (struct traffic_meter){.attribute_flow = attribute_flow, .context = agent};
}
