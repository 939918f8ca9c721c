#include "server/health_status.h"

#include <sys/param.h>

static void describe_dead_node(json_object *entry, const struct agent_status *agent,
                               const char *name) {
    const struct health_monitor *monitor = agent->health_monitor;
    const char *evidence = monitor ? health_monitor_get_evidence(monitor, name) : nullptr;
    document_set_string(entry, "node", name);
    document_set_string(entry, "evidence",
                        string_or_default(evidence, "it was marked before the agent restarted"));
    document_set_bool(entry, "connectionsReset",
                      health_get_node_state(agent->health, name) == NODE_UNREACHABLE_RESET);
}

static void add_nodes(json_object *status, const struct agent_status *agent) {
    const struct health_monitor *monitor = agent->health_monitor;
    AUTO(strings_release) string_vector names = {};
    FOR_EACH_HASHED(node, agent->health->nodes)
        if (node->state != NODE_REACHABLE)
            PUSH(names, copy_string(node->name));
    strings_sort(&names);
    document_set(status, "deadNodes", document_from_strings(&names));
    document_set(status, "deadNodeDetails", json_object_new_array());
    FOR_EACH(name, names)
        describe_dead_node(document_append(status, "deadNodeDetails"), agent, *name);
    document_set_bool(status, "detectsDeadNodes", monitor != nullptr);
    document_set(status, "unprotectedNodes",
                 document_from_strings(monitor ? &monitor->unmonitored : &(string_vector){}));
}

static void add_unhealthy_zones(json_object *status, const struct health_monitor *monitor) {
    document_set(status, "unhealthyZones", json_object_new_array());
    if (!monitor)
        return;
    FOR_EACH(zone, monitor->detector.zones) {
        if ((*zone)->state == ZONE_HEALTHY)
            continue;
        json_object *entry = document_append(status, "unhealthyZones");
        document_set_string(entry, "zone", (*zone)->name);
        document_set_string(entry, "state", zone_state_to_string((*zone)->state));
    }
}

static void add_suppression(json_object *status, const struct health_monitor *monitor) {
    if (!monitor || monitor->detector.suppression == SUPPRESSION_NONE)
        return;
    document_set_string(status, "suppressedDetection.reason",
                        suppression_to_string(monitor->detector.suppression));
    document_set_string(status, "suppressedDetection.evidence", monitor->suppression_evidence);
}

static void add_resets(json_object *status, const struct dataplane *dataplane) {
    static const char *const paths[RESET_CAUSE_COUNT] = {
        [RESET_CAUSE_DEAD_NODE] = "connectionsReset.deadNode",
        [RESET_CAUSE_DRAIN] = "connectionsReset.drain",
        [RESET_CAUSE_DRAIN_IDLE] = "connectionsReset.drainIdle",
        [RESET_CAUSE_REBALANCE] = "connectionsReset.rebalance"};
    for (enum reset_cause cause = 0; cause < RESET_CAUSE_COUNT; cause++)
        document_set_number(status, paths[cause],
                            (int64_t)dataplane_get_reset_count(dataplane, cause));
}

static void describe_ejection(json_object *entry, const struct tracked_endpoint *endpoint) {
    assert(endpoint->state != EJECTION_SUSPECT);
    bool is_ejected = endpoint->state == EJECTION_EJECTED;
    AUTO_FREE char *evidence = streak_summary_to_string(&endpoint->cause);
    document_set_string(entry, "service", endpoint->port->identity.service_key);
    document_set_string(entry, "port", endpoint->port->identity.name);
    document_set_string(
        entry, "address",
        address_port_to_string(&endpoint->backend.address, endpoint->backend.port).text);
    document_set_string(entry, "state", is_ejected ? "Ejected" : "HalfOpen");
    document_set_string(entry, "evidence", evidence);
    if (is_ejected) {
        usec remaining = MAX(endpoint->state_time + endpoint->period - get_monotonic_time(), 0);
        document_set_number(entry, "secondsLeft", (remaining + SECOND - 1) / SECOND);
    }
}

static int compare_ejections(const void *a, const void *b) {
    json_object *left = *(json_object *const *)a, *right = *(json_object *const *)b;
    int order = strcmp(document_get_string(left, "service"), document_get_string(right, "service"));
    return order ? order
                 : strcmp(document_get_string(left, "address"),
                          document_get_string(right, "address"));
}

static void add_ejections(json_object *status, const struct ejector *ejector) {
    document_set_bool(status, "ejectsEndpoints", ejector != nullptr);
    document_set(status, "ejections", json_object_new_array());
    if (!ejector)
        return;
    const struct tracked_endpoint *endpoint;
    FOR_EACH_HASHED(tracked, ejector->backends)
        LL_FOREACH(tracked->endpoints, endpoint)
            if (endpoint->state != EJECTION_SUSPECT)
                describe_ejection(document_append(status, "ejections"), endpoint);
    json_object_array_sort(document_get(status, "ejections"), compare_ejections);
}

void health_status_add(json_object *status, const struct agent_status *agent) {
    add_nodes(status, agent);
    add_unhealthy_zones(status, agent->health_monitor);
    add_suppression(status, agent->health_monitor);
    add_resets(status, agent->dataplane);
    add_ejections(status, agent->ejector);
}

static json_object *add_mapping(json_object *parent, const char *key) {
    json_object *mapping = check_allocation(json_object_new_object());
    document_set(parent, key, mapping);
    return mapping;
}

void health_status_add_endpoint_node(json_object *endpoint, const struct agent_status *agent,
                                     const char *node_name) {
    if (health_get_node_state(agent->health, node_name) != NODE_REACHABLE)
        describe_dead_node(add_mapping(endpoint, "deadNode"), agent, node_name);
}

void health_status_add_endpoint_ejection(json_object *endpoint, const struct agent_status *agent,
                                         const struct route *route, const struct backend *backend) {
    if (!agent->ejector)
        return;
    const struct service_port *port = route_get_port(route);
    struct port_identity identity = {
        .service_key = route_get_service_key(route), .name = port->name, .family = port->family};
    struct frontend key = {
        .address = backend->address, .port = backend->port, .protocol = route->frontend.protocol};
    const struct tracked_endpoint *tracked = ejector_find_endpoint(agent->ejector, &identity, &key);
    if (tracked && tracked->state != EJECTION_SUSPECT)
        describe_ejection(add_mapping(endpoint, "ejection"), tracked);
}
