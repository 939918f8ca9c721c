#include "agent/ejection_setup.h"

#include "agent/events.h"
#include "agent/flow_lookup.h"
#include "base/event_log.h"

#include <inttypes.h>

static struct frontend make_tcp_backend(const struct address *address, uint16_t port) {
    return (struct frontend){.address = *address, .port = port, .protocol = IPPROTO_TCP};
}

static const struct node *find_backend_node(const struct service *service,
                                            const struct address *address) {
    const struct endpoint_attributes *attributes = service_find_endpoint(service, address);
    return attributes ? attributes->node : nullptr;
}

static const struct port_plan *find_port_plan(const struct service_plan *plan,
                                              const struct port_identity *identity) {
    FOR_EACH_IN(port, plan->ports, plan->port_count)
        if (port->family == identity->family && strings_equal(port->name, identity->name))
            return port->plan;
    return nullptr;
}

static void add_siblings(struct endpoint_view *view, const struct port_plan *plan,
                         const struct backend *subject) {
    size_t stride = (plan->backend_count + SIBLING_SAMPLE_SIZE - 1) / SIBLING_SAMPLE_SIZE;
    for (size_t index = 0; index < plan->backend_count; index += stride) {
        const struct backend *backend = &plan->backends[index];
        if (backend != subject && class_is_ready_and_reachable(port_plan_get_class(plan, backend)))
            view->siblings[view->sibling_count++] =
                make_tcp_backend(&backend->address, backend->port);
    }
}

static enum endpoint_condition get_node_condition(const struct agent *agent,
                                                  const struct node *node) {
    if (!node || !agent->health_monitor)
        return ENDPOINT_EJECTABLE;
    if (health_get_node_state(&agent->health, node->object.key) != NODE_REACHABLE)
        return ENDPOINT_NODE_UNREACHABLE;
    return health_monitor_is_node_failing(agent->health_monitor, node->object.key)
               ? ENDPOINT_NODE_FAILING
               : ENDPOINT_EJECTABLE;
}

static void get_view(void *context, const struct port_identity *identity,
                     const struct frontend *target, struct endpoint_view *view) {
    const struct agent *agent = context;
    const struct service *service =
        cluster_find(agent->cluster, KIND_SERVICE, identity->service_key);
    const struct service_plan *service_plan = router_find_plan(&agent->router, service);
    const struct port_plan *plan = service_plan ? find_port_plan(service_plan, identity) : nullptr;
    const struct backend *backend =
        plan ? port_plan_find_backend(plan, &target->address, target->port) : nullptr;
    *view = (struct endpoint_view){.condition = ENDPOINT_NOT_READY};
    if (!backend || !service->spec || !(port_plan_get_class(plan, backend)->flags & CLASS_READY))
        return;
    const struct node *node = find_backend_node(service, &target->address);
    view->condition =
        service->spec->ignores_ejections ? ENDPOINT_EXEMPT : get_node_condition(agent, node);
    view->is_local = node == agent->cluster->self;
    view->has_affinity = service_plan->affinity_seconds != 0;
    view->is_zone_aware = port_plan_get_class(plan, backend)->flags & CLASS_ZONE_AWARE;
    view->ready_count = plan->profile->selection.ready_count;
    add_siblings(view, plan, backend);
}

static char *format_message(const struct ejection_event *event) {
    const struct tracked_endpoint *endpoint = event->endpoint;
    byte_vector message = {};
    append_string(&message, "endpoint %s of Service %s ",
                  address_port_to_string(&endpoint->backend.address, endpoint->backend.port).text,
                  endpoint->port->identity.service_key);
    if (event->kind == EJECTION_EVENT_EJECTED)
        append_string(&message, "is ejected%s for %s",
                      event->previous_state == EJECTION_HALF_OPEN ? " again" : "",
                      duration_to_string(endpoint->period).text);
    else if (event->kind == EJECTION_EVENT_HALF_OPEN)
        append_string(&message, "is half-open");
    else if (event->kind == EJECTION_EVENT_RECOVERED)
        append_string(&message, "has recovered");
    else
        append_string(&message, "is no longer ejected");
    append_string(&message, ": %s", event->evidence);
    return message.items;
}

/* The half-open state has no Event, because an ejection or a return follows it. */
static void post_event(struct agent *agent, const struct ejection_event *event,
                       const char *message) {
    if (event->kind == EJECTION_EVENT_HALF_OPEN)
        return;
    const struct tracked_endpoint *endpoint = event->endpoint;
    const char *service_key = endpoint->port->identity.service_key;
    bool is_ejection = event->kind == EJECTION_EVENT_EJECTED;
    AUTO_FREE char *backend = frontend_to_string(&endpoint->backend);
    AUTO_FREE char *subject =
        format_string("%s %s %" PRId64, service_key, backend, endpoint->period);
    agent_post_observation(
        agent, (struct event){.object = {.kind = KIND_SERVICE, .name = service_key},
                              .reason = is_ejection ? "EndpointEjected" : "EndpointReturned",
                              .is_warning = is_ejection,
                              .subject = subject,
                              .message = message});
}

static void handle_event(void *context, const struct ejection_event *event) {
    struct agent *agent = context;
    const struct tracked_endpoint *endpoint = event->endpoint;
    const struct port_identity *port = &endpoint->port->identity;
    bool is_ejected = endpoint->state == EJECTION_EJECTED;
    struct ejected_backend backend = {.port_name = port->name,
                                      .address = endpoint->backend.address,
                                      .port = endpoint->backend.port};
    health_set_ejected(&agent->health, port->service_key, &backend, is_ejected);
    if (!event->evidence)
        return;
    AUTO_FREE char *message = format_message(event);
    event_log_append(is_ejected ? LOG_WARNING : LOG_INFO, "ejection", "%s", message);
    post_event(agent, event, message);
}

static void update_routing(void *context, const struct tracked_endpoint *endpoint) {
    struct agent *agent = context;
    const struct port_identity *port = &endpoint->port->identity;
    struct ejected_backend backend = {
        .port_name = port->name, .address = endpoint->backend.address, .port = SUSPECTED_PORT};
    health_set_ejected(&agent->health, port->service_key, &backend,
                       endpoint->even_routing_end != 0);
}

static void schedule_tick(struct agent *agent, usec now) {
    if (agent->ejector->endpoint_count && !timer_is_running(&agent->ejection_timer))
        timer_start_at(&agent->ejection_timer, get_next_multiple(now, EJECTOR_TICK));
}

static void run_tick(void *context) {
    struct agent *agent = context;
    usec now = get_monotonic_time();
    ejector_run_tick(agent->ejector, now);
    schedule_tick(agent, now);
}

void ejection_setup_start(struct agent *agent) {
    if (!agent->config->ejects_endpoints)
        return;
    agent->ejector = NEW(struct ejector);
    agent->ejector->hooks = (struct ejector_hooks){.get_view = get_view,
                                                   .handle_event = handle_event,
                                                   .update_routing = update_routing,
                                                   .context = agent};
    timer_open(&agent->ejection_timer, run_tick, agent);
}

void ejection_setup_stop(struct agent *agent) {
    if (!agent->ejector)
        return;
    timer_close(&agent->ejection_timer);
    ejector_release(agent->ejector);
    free(TAKE(agent->ejector));
}

static bool is_from_own_host(const struct agent *agent, const struct service *service,
                             const struct flow *flow) {
    return find_backend_node(service, &flow->backend) == agent->cluster->self &&
           addresses_contain(host_get_recent_addresses(), &flow->translated_client);
}

void ejection_setup_record(struct agent *agent, const struct connect_result *result) {
    const struct flow *flow = result->flow;
    if (!agent->ejector || flow->original_destination.protocol != IPPROTO_TCP)
        return;
    struct endpoint_connect connect = {.backend =
                                           make_tcp_backend(&flow->backend, flow->backend_port),
                                       .client = flow->translated_client,
                                       .outcome = result->outcome,
                                       .start_time = result->start_time,
                                       .flow_id = flow->id};
    const struct route *route = flow->is_translated ? agent_match_route(agent, flow) : nullptr;
    if (route) {
        const struct service_port *port = route_get_port(route);
        connect.port = (struct port_identity){.service_key = route_get_service_key(route),
                                              .name = port->name,
                                              .family = port->family};
        connect.is_from_own_host = is_from_own_host(agent, route->service->service, flow);
    }
    usec now = get_monotonic_time();
    ejector_record_connect(agent->ejector, &connect, now);
    schedule_tick(agent, now);
}
