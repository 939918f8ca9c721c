#include "routing/service_plan.h"

#include "base/intern.h"

typedef VECTOR(struct route) route_vector;

struct port_query service_get_port_query(const struct service *service, size_t port_index) {
    const struct service_spec *spec = service->spec;
    return (struct port_query){
        .service = service,
        .port = &spec->ports.items[port_index % spec->ports.count],
        .family = address_get_family(&spec->cluster_ips.items[port_index / spec->ports.count])};
}

static void list_port_routes(const struct service *service, uint32_t port_index,
                             bool ignores_external_ips, route_vector *routes) {
    const struct service_spec *spec = service->spec;
    const address_vector *addresses[] = {[ROLE_CLUSTER_IP] = &spec->cluster_ips,
                                         [ROLE_BALANCER_IP] = &spec->balancer_ips,
                                         [ROLE_EXTERNAL_IP] = &spec->external_ips};
    struct port_query query = service_get_port_query(service, port_index);
    struct route route = {
        .frontend = {.port = query.port->number, .protocol = query.port->protocol},
        .port_index = port_index};
    for (enum role role = 0; role < ROLE_NODE_PORT; role++) {
        if (role == ROLE_EXTERNAL_IP && ignores_external_ips)
            continue;
        route.role = role;
        FOR_EACH(address, *addresses[role]) {
            route.frontend.address = *address;
            if (address_get_family(address) == query.family)
                PUSH(*routes, route);
        }
    }
    route.role = ROLE_NODE_PORT;
    route.frontend.address = address_make_any(query.family);
    route.frontend.port = query.port->node_port;
    if (query.port->node_port)
        PUSH(*routes, route);
}

/* A node that may use the balancer also reaches it from the balancer's address, if it owns that. */
static cidr_vector list_admitted_sources(const struct service_spec *spec,
                                         const struct address *node_ip, enum family family) {
    cidr_vector sources = {};
    cidrs_append_family(&sources, &spec->source_ranges, family);
    if (cidrs_contain(&sources, node_ip))
        FOR_EACH(address, spec->balancer_ips)
            if (address_get_family(address) == family)
                PUSH(sources, cidr_from_host(address));
    cidrs_normalize(&sources);
    if (sources.count && sources.items[0].prefix == 0)
        RELEASE(sources);
    return sources;
}

static bool is_local_and_ready(const struct endpoint_class *class) {
    return class->flags & CLASS_LOCAL && class->flags & CLASS_READY;
}

static void count_local_addresses(struct service_plan *plan) {
    if (!plan->service->spec->health_check_port)
        return;
    address_vector addresses[FAMILY_COUNT] = {};
    FOR_EACH_IN(port, plan->ports, plan->port_count)
        FOR_EACH_IN(backend, &port->plan->backends[0], port->plan->backend_count)
            if (is_local_and_ready(port_plan_get_class(port->plan, backend)))
                PUSH(addresses[port->family], backend->address);
    FOR_EACH_FAMILY(family) {
        addresses_sort_unique(&addresses[family]);
        plan->local_address_counts[family] = addresses[family].count;
        RELEASE(addresses[family]);
    }
}

struct service_plan *service_plan_new(struct planner *planner, const struct routing_inputs *inputs,
                                      const struct service *service) {
    const struct service_spec *spec = service->spec;
    uint32_t port_count = spec->cluster_ips.count * spec->ports.count;
    route_vector routes = {};
    for (uint32_t index = 0; index < port_count; index++)
        list_port_routes(service, index, inputs->ignores_external_ips, &routes);

    struct service_plan *plan =
        allocate_zeroed(1, sizeof(*plan) + routes.count * sizeof(struct route) +
                               port_count * sizeof(struct service_port));
    *plan = (struct service_plan){.service = service,
                                  .created = spec->created,
                                  .ports = (struct service_port *)(plan->routes + routes.count),
                                  .port_count = port_count,
                                  .affinity_seconds = spec->affinity_seconds,
                                  .internal_local = spec->internal_local,
                                  .external_local = spec->external_local};
    FOR_EACH(route, routes) {
        route->service = plan;
        plan->routes[plan->route_count++] = *route;
    }
    RELEASE(routes);
    if (spec->source_ranges.count) {
        plan->sources = allocate_zeroed(FAMILY_COUNT, sizeof(*plan->sources));
        FOR_EACH_FAMILY(family)
            plan->sources[family] = list_admitted_sources(spec, &inputs->node_ips[family], family);
    }
    for (uint32_t index = 0; index < port_count; index++) {
        struct port_query query = service_get_port_query(service, index);
        plan->ports[index] = (struct service_port){.name = intern_string(query.port->name),
                                                   .plan = port_plan_new(planner, inputs, query),
                                                   .has_changed = true,
                                                   .family = (uint8_t)query.family};
    }
    count_local_addresses(plan);
    return plan;
}

static void set_usages(struct service_port *port, unsigned usages) {
    uint32_t *counts = port->plan->profile->port_counts[port->family];
    for (enum port_usage usage = 0; usage < USAGE_COUNT; usage++) {
        if (port->usages & 1U << usage)
            counts[usage]--;
        if (usages & 1U << usage)
            counts[usage]++;
    }
    port->usages = (uint8_t)usages;
}

void service_plan_update_ports(struct service_plan *plan, struct planner *planner,
                               const struct routing_inputs *inputs) {
    for (uint32_t index = 0; index < plan->port_count; index++) {
        struct service_port *port = &plan->ports[index];
        struct port_plan *updated =
            port_plan_new(planner, inputs, service_get_port_query(plan->service, index));
        if (port_plans_equal(port->plan, updated)) {
            port_plan_release(updated);
            continue;
        }
        set_usages(port, 0);
        port_plan_release(port->plan);
        port->plan = updated;
        port->has_changed = true;
    }
    count_local_addresses(plan);
}

static unsigned get_route_usages(const struct route *route) {
    unsigned usages =
        1U << (route_get_sets(route) & CLUSTER_SET ? USAGE_CLUSTER_SET : USAGE_LOCAL_SET_ONLY);
    if (route->service->internal_local)
        usages |= 1U << USAGE_INTERNAL_LOCAL_POLICY;
    if (route->service->external_local && route->role != ROLE_CLUSTER_IP)
        usages |= 1U << USAGE_EXTERNAL_LOCAL_POLICY;
    return usages;
}

void service_plan_count_usage(struct service_plan *plan) {
    FOR_EACH_IN(port, plan->ports, plan->port_count)
        set_usages(port, 0);
    FOR_EACH_IN(route, &plan->routes[0], plan->route_count) {
        if (!route->is_active)
            continue;
        struct service_port *port = &plan->ports[route->port_index];
        unsigned usages = port->usages | get_route_usages(route);
        if (usages & 1U << USAGE_CLUSTER_SET)
            usages &= ~(1U << USAGE_LOCAL_SET_ONLY);
        set_usages(port, usages);
    }
}

void service_plan_free(struct service_plan *plan) {
    FOR_EACH_IN(port, plan->ports, plan->port_count) {
        set_usages(port, 0);
        port_plan_release(port->plan);
        intern_release(port->name);
    }
    FOR_EACH_IN(sources, plan->sources, FAMILY_COUNT)
        RELEASE(*sources);
    free(plan->sources);
    free(plan);
}

uint32_t service_plan_count_local_endpoints(const struct service_plan *plan, enum family family) {
    FOR_EACH_IN(port, plan->ports, plan->port_count) {
        const struct profile *profile = port->plan->profile;
        for (size_t index = 0; port->family == family && index < profile->class_count; index++)
            if (is_local_and_ready(&profile->classes[index]) &&
                profile->states[index].exclusion != EXCLUSION_SHIFT &&
                !profile->states[index].diverts_balancers)
                return plan->local_address_counts[family];
    }
    return 0;
}

bool service_plan_falls_back(const struct service_plan *plan) {
    FOR_EACH_IN(port, plan->ports, plan->port_count)
        if (port->usages & 1U << USAGE_CLUSTER_SET && port->plan->profile->selection.is_fallback)
            return true;
    return false;
}

bool service_plan_skips_shift(const struct service_plan *plan, enum shift_filter filter) {
    FOR_EACH_IN(port, plan->ports, plan->port_count) {
        const struct selection *selection = &port->plan->profile->selection;
        if (port->usages & 1U << USAGE_CLUSTER_SET &&
            (filter == FULL_SHIFTS ? selection->skipped_ranks != 0
                                   : selection->skips_partial_shift))
            return true;
    }
    return false;
}

enum backend_set route_get_sets(const struct route *route) {
    if (route->role == ROLE_CLUSTER_IP)
        return route->service->internal_local ? LOCAL_SET : CLUSTER_SET;
    return route->service->external_local ? BOTH_SETS : CLUSTER_SET;
}

bool route_needs_masquerade(const struct route *route) {
    return route->role != ROLE_CLUSTER_IP && !route->service->external_local;
}

const cidr_vector *route_get_sources(const struct route *route) {
    if (route->role != ROLE_BALANCER_IP || !route->service->sources)
        return nullptr;
    const cidr_vector *sources = &route->service->sources[route_get_port(route)->family];
    return sources->count ? sources : nullptr;
}

bool route_address_is_in_spec(const struct route *route, const struct service_spec *spec) {
    const struct address *address = &route->frontend.address;
    if (route->role == ROLE_NODE_PORT)
        return addresses_have_family(&spec->cluster_ips, address_get_family(address));
    if (route->role == ROLE_CLUSTER_IP)
        return addresses_contain(&spec->cluster_ips, address);
    return sorted_addresses_contain(
        route->role == ROLE_BALANCER_IP ? &spec->balancer_ips : &spec->external_ips, address);
}
