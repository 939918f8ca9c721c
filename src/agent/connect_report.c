#include "agent/connect_report.h"

#include "agent/flow_lookup.h"
#include "decode/kinds.h"

struct shift_in_cluster {
    const struct cluster *cluster;
    const struct shift *shift;
};

static const struct route *match_frontend(const struct agent *agent,
                                          const struct frontend *frontend) {
    return agent_match_route(
        agent, &(struct flow){.original_destination = *frontend, .backend = frontend->address});
}

/* NULL for an endpoint that has left its slice, as an evicted Pod does. */
static const char *find_node_name(const struct agent *agent,
                                  const struct weighted_connect *connect) {
    const struct route *route = match_frontend(agent, &connect->frontend);
    const struct endpoint_attributes *attributes =
        route ? service_find_endpoint(route->service->service, &connect->backend) : nullptr;
    if (!attributes)
        return nullptr;
    return attributes->node ? attributes->node->object.key : "";
}

void connect_report_record(struct agent *agent, const struct weighted_connect *connect) {
    connect_counter_record(&agent->connect_counter, connect,
                           connect->has_failed ? find_node_name(agent, connect) : nullptr,
                           get_monotonic_time());
}

void connect_report_update_baselines(struct agent *agent) {
    struct connect_counter *counter = &agent->connect_counter;
    FOR_EACH_HASHED(baseline, counter->baselines) {
        const struct active_shift *active = shifts_find(&agent->shifts, baseline->shift_name);
        if (!active || active->created != baseline->shift_created)
            connect_counter_remove_baseline(counter, baseline);
    }
    FOR_EACH(active, agent->shifts)
        if (strings_equal(active->shift->source, POOL_DRAIN_SOURCE) &&
            !connect_counter_find_baseline(counter, active->name))
            connect_counter_add_baseline(counter, active->name, active->created,
                                         get_monotonic_time());
}

static bool is_node_in_target(const void *context, const char *node_name) {
    const struct shift_in_cluster *target = context;
    return shift_names_node(target->shift, cluster_find(target->cluster, KIND_NODE, node_name));
}

static bool has_ready_endpoint_in_target(const struct shift *shift, const struct service *service,
                                         const char *port_name, enum family family) {
    struct port port = {.name = port_name, .protocol = IPPROTO_TCP};
    struct port_query query = {.service = service, .port = &port, .family = family};
    for (const struct slice *slice = service->slices; slice; slice = slice->next) {
        if (!slice_get_target_port(slice, query))
            continue;
        FOR_EACH(endpoint, slice->endpoints)
            if (endpoint->attributes->flags & READY &&
                shift_names_node(shift, endpoint->attributes->node))
                return true;
    }
    return false;
}

static int64_t count_ejected_endpoints(const struct agent *agent, const struct shift *shift) {
    int64_t count = 0;
    FOR_EACH_HASHED(ejections, agent->health.ejections.services) {
        const struct service *service =
            cluster_find(agent->cluster, KIND_SERVICE, ejections->service_key);
        if (!service)
            continue;
        FOR_EACH(backend, ejections->backends) {
            const struct endpoint_attributes *attributes =
                service_find_endpoint(service, &backend->address);
            if (backend->port != SUSPECTED_PORT && attributes &&
                !shift_names_node(shift, attributes->node) &&
                has_ready_endpoint_in_target(shift, service, backend->port_name,
                                             address_get_family(&backend->address)))
                count++;
        }
    }
    return count;
}

static int64_t count_shifted_frontends(const struct agent *agent, const struct shift *shift,
                                       const frontend_vector *frontends) {
    int64_t count = 0;
    FOR_EACH(frontend, *frontends) {
        const struct route *route = match_frontend(agent, frontend);
        if (route && has_ready_endpoint_in_target(shift, route->service->service,
                                                  route_get_port(route)->name,
                                                  route_get_port(route)->family))
            count++;
    }
    return count;
}

bool connect_report_build(const struct agent *agent, const char *shift_name,
                          struct shift_connects *connects) {
    const struct connect_counter *counter = &agent->connect_counter;
    const struct connect_baseline *baseline = connect_counter_find_baseline(counter, shift_name);
    const struct shift *shift = cluster_find(agent->cluster, KIND_SHIFT, shift_name);
    if (!baseline || !shift || !agent->connect_sampler)
        return false;
    struct shift_in_cluster target = {.cluster = agent->cluster, .shift = shift};
    struct node_predicate is_in_target = {.function = is_node_in_target, .context = &target};
    usec now = get_monotonic_time();
    frontend_vector failing = connect_counter_list_failing(counter, baseline, is_in_target, now);
    *connects =
        (struct shift_connects){.ejected_count = count_ejected_endpoints(agent, shift),
                                .failing_count = count_shifted_frontends(agent, shift, &failing)};
    RELEASE(failing);
    for (enum connect_window window = 0; window < WINDOW_COUNT; window++)
        connects->windows[window] =
            connect_counter_sum_window(counter, baseline, window, is_in_target, now);
    return true;
}
