#include "server/server.h"

#include "agent/connect_report.h"
#include "server/outage_report.h"
#include "server/reply.h"
#include "server/traffic_metrics.h"
#include "survey/findings.h"

constexpr usec RETRY_PERIOD = 5 * SECOND;

static json_object *build_connect_reports(const struct agent *agent) {
    json_object *list = check_allocation(json_object_new_array());
    FOR_EACH(active, *agent_get_status(agent).shifts) {
        struct shift_connects connects;
        if (!connect_report_build(agent, active->name, &connects))
            continue;
        json_object *item = shift_connects_to_json(&connects);
        document_set_string(item, "shift", active->name);
        json_object_array_add(list, item);
    }
    return list;
}

/* For the controller. This port is open to the network, so the reply has nothing but names and
 * counts. */
static void handle_shifts_request(const struct server *server, const struct agent_status *agent,
                                  struct http_reply *reply) {
    bool is_effective = agent->is_in_sync && !agent->is_kube_proxy_running;
    AUTO(strings_release) string_vector identities = {};
    json_object *connections = check_allocation(json_object_new_object());
    FOR_EACH(active, *agent->shifts) {
        if (active->origin != FROM_CLUSTER)
            continue;
        if (is_effective)
            PUSH(identities, copy_string(active->identity));
        const struct remaining_connections *remaining =
            drainer_find_remaining(agent->drainer, active);
        /* An identity may contain dots, so it is not a path for document_set(). */
        if (remaining)
            json_object_object_add(connections, active->identity,
                                   json_object_new_int64(remaining->count));
    }
    AUTO_JSON json_object *body = check_allocation(json_object_new_object());
    document_set_string(body, "node", agent->config->node_name);
    document_set(body, "applied", document_from_strings(&identities));
    document_set(body, "connections", connections);
    document_set(body, "connects", build_connect_reports(server->agent));
    document_set_bool(body, "kubeProxy", agent->is_kube_proxy_running);
    reply_set_json(reply, 200, body);
}

/* For /livez, and with `checks_eligibility` for /healthz. */
static void handle_probe(const struct agent_status *agent, bool checks_eligibility,
                         struct probe_counts *counts, struct http_reply *reply) {
    const struct node *self = agent->cluster->self;
    /* Manifests need not describe this node. */
    bool is_eligible = (self->has_info || !agent->api_source) && !self->info.is_being_deleted &&
                       !agent->diverts_balancers;
    bool passed = agent->is_keeping_up && (is_eligible || !checks_eligibility);
    if (passed)
        counts->passed++;
    else
        counts->failed++;

    usec now = get_wall_time();
    AUTO_JSON json_object *body = check_allocation(json_object_new_object());
    document_set_string(body, "lastUpdated",
                        precise_timestamp_to_string(passed ? now : agent->last_synced_at).text);
    document_set_string(body, "currentTime", precise_timestamp_to_string(now).text);
    if (checks_eligibility)
        document_set_bool(body, "nodeEligible", is_eligible);
    document_set_bool(body, "healthy", agent->is_keeping_up);
    FOR_EACH_FAMILY(family) {
        if (!agent->dataplane->enabled[family])
            continue;
        json_object *status = check_allocation(json_object_new_object());
        document_set_string(status, "lastUpdated",
                            precise_timestamp_to_string(agent->last_synced_at).text);
        document_set_bool(status, "healthy", agent->is_keeping_up);
        document_set(body, family == IPV4 ? "status.IPv4" : "status.IPv6", status);
    }
    reply_set_json(reply, get_health_status(passed), body);
}

static void handle_health_port(void *context, const struct http_request *request,
                               struct http_reply *reply) {
    struct server *server = context;
    struct agent_status agent = agent_get_status(server->agent);
    if (strings_equal(request->path, "/shifts")) {
        handle_shifts_request(server, &agent, reply);
    } else if (strings_equal(request->path, "/healthz")) {
        handle_probe(&agent, true, &server->healthz_counts, reply);
    } else if (strings_equal(request->path, "/outages")) {
        outage_report_handle_request(&agent, reply);
    } else if (strings_equal(request->path, FINDINGS_PATH)) {
        findings_report_handle_request(&server->findings_cache, &agent, get_monotonic_time(),
                                       reply);
    } else if (strings_equal(request->path, "/livez")) {
        handle_probe(&agent, false, &server->livez_counts, reply);
    } else if (strings_equal(request->path, "/readyz")) {
        bool is_ready = agent.has_committed && agent.is_keeping_up;
        reply->status = get_health_status(is_ready);
        append_string(&reply->body, is_ready ? "ok" : "not in sync");
    }
}

static void handle_metrics_port(void *context, const struct http_request *request,
                                struct http_reply *reply) {
    const struct server *server = context;
    struct agent_status agent = agent_get_status(server->agent);
    if (strings_equal(request->path, "/metrics")) {
        reply->content_type = "text/plain; version=0.0.4; charset=utf-8";
        metrics_write(&agent, server->healthz_counts, server->livez_counts, &reply->body);
    } else if (strings_equal(request->path, "/metrics/services")) {
        traffic_metrics_handle_request(agent_get_traffic_meter(server->agent), reply);
        return;
    } else if (strings_equal(request->path, "/metrics/slis")) {
        metrics_write_indicators(&agent, &reply->body);
    } else if (strings_equal(request->path, "/proxyMode")) {
        append_string(&reply->body, "nftables");
    } else if (strings_equal(request->path, "/healthz")) {
        append_string(&reply->body, "ok");
    } else if (strings_equal(request->path, "/configz")) {
        AUTO_JSON json_object *body = check_allocation(json_object_new_object());
        json_object_object_add(body, "kubeproxy.config.k8s.io",
                               json_object_get(agent.config->effective));
        reply_set_json(reply, 200, body);
    }
    if (reply->body.count)
        reply->status = 200;
}

static int open_port(struct fixed_port *port, bool has_ipv6, struct error *error) {
    if (!port->address.port || listener_is_open(&port->listener))
        return 0;
    /* To Go, and so to kube-proxy's users, 0.0.0.0 means every address of both families. */
    struct address address = port->address.address;
    if (address_is_any(&address))
        address = address_make_any(has_ipv6 ? IPV6 : IPV4);
    return listener_open(&port->listener, &port->http, &address, port->address.port, false, error);
}

static int open_ports(struct server *server, struct error *error) {
    struct agent_status agent = agent_get_status(server->agent);
    struct fixed_port *ports[] = {&server->health, &server->metrics};
    FOR_EACH_IN(port, ports, COUNT_OF(ports)) {
        if (open_port(*port, agent.dataplane->enabled[IPV6], error) == 0)
            continue;
        if (agent.config->bind_hard_fail)
            return -EINVAL;
        log_once(&(*port)->bind_failure, LOG_ERR, "%s; trying again every 5 s", error->message);
        timer_start_after(&server->retry_timer, RETRY_PERIOD);
    }
    return 0;
}

static void on_retry(void *server) {
    struct error error;
    open_ports(server, &error);
}

int server_open(struct server *server, struct agent *agent, struct error *error) {
    const struct config *config = agent_get_status(agent).config;
    *server =
        (struct server){.agent = agent,
                        .health = {.http = {.handle = handle_health_port, .context = server},
                                   .address = config->healthz},
                        .metrics = {.http = {.handle = handle_metrics_port, .context = server},
                                    .address = config->metrics}};
    timer_open(&server->retry_timer, on_retry, server);
    health_checks_open(&server->checks, agent);
    int result = open_ports(server, error);
    if (result == 0)
        control_open(&server->control, agent);
    return result;
}

void server_close(struct server *server) {
    health_checks_close(&server->checks);
    control_close(&server->control);
    listener_close(&server->health.listener);
    listener_close(&server->metrics.listener);
    http_server_close(&server->health.http);
    http_server_close(&server->metrics.http);
    timer_close(&server->retry_timer);
    findings_cache_release(&server->findings_cache);
}
