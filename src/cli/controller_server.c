#include "cli/controller_server.h"

#include "cli/controller_metrics.h"

constexpr usec RETRY_PERIOD = 5 * SECOND;

/* A standby is ready too; otherwise a rolling update could not proceed. */
static bool is_controller_ready(const struct controller *controller) {
    return controller->state != CONTROLLER_STOPPING &&
           controller->reflectors[KIND_NODE].has_synced &&
           controller->reflectors[KIND_SHIFT].has_synced;
}

/* /healthz shows only that the event loop runs, because a restart does not fix an API outage. */
static void handle_health_port(void *context, const struct http_request *request,
                               struct http_reply *reply) {
    if (strings_equal(request->path, "/healthz")) {
        reply->status = 200;
        append_string(&reply->body, "ok");
    } else if (strings_equal(request->path, "/readyz")) {
        bool is_ready = is_controller_ready(context);
        reply->status = is_ready ? 200 : 503;
        append_string(&reply->body, is_ready ? "ok" : "not in sync");
    }
}

static void handle_metrics_port(void *context, const struct http_request *request,
                                struct http_reply *reply) {
    if (!strings_equal(request->path, "/metrics"))
        return;
    reply->status = 200;
    reply->content_type = EXPOSITION_CONTENT_TYPE;
    controller_metrics_write(context, &(struct exposition){.text = &reply->body});
}

static int open_port(struct controller_port *port, struct error *error) {
    if (!port->number || listener_is_open(&port->listener))
        return 0;
    /* As for the agent, 0.0.0.0 means every address of each family that the host has. */
    if (address_is_any(&port->address)) {
        struct address any = address_make_any(IPV6);
        int result = listener_open(&port->listener, &port->http, &any, port->number, false, error);
        if (result != -EAFNOSUPPORT)
            return result;
    }
    return listener_open(&port->listener, &port->http, &port->address, port->number, false, error);
}

static void open_ports(void *context) {
    struct controller_server *server = context;
    struct controller_port *ports[] = {&server->health, &server->metrics};
    FOR_EACH_IN(port, ports, COUNT_OF(ports)) {
        struct error error;
        if (open_port(*port, &error) == 0)
            continue;
        log_once(&(*port)->bind_failure, LOG_WARNING, "%s; trying again every %s", error.message,
                 duration_to_string(RETRY_PERIOD).text);
        timer_start_after(&server->retry_timer, RETRY_PERIOD);
    }
}

void controller_server_open(struct controller_server *server, struct controller *controller) {
    server->health.http = (struct http_server){.handle = handle_health_port, .context = controller};
    server->metrics.http =
        (struct http_server){.handle = handle_metrics_port, .context = controller};
    timer_open(&server->retry_timer, open_ports, server);
    open_ports(server);
}

static void close_port(struct controller_port *port) {
    listener_close(&port->listener);
    http_server_close(&port->http);
}

void controller_server_close(struct controller_server *server) {
    close_port(&server->health);
    close_port(&server->metrics);
    timer_close(&server->retry_timer);
}
