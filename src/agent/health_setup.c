#include "agent/health_setup.h"

#include "agent/connect_report.h"
#include "agent/ejection_setup.h"
#include "agent/events.h"
#include "agent/flow_lookup.h"

static const struct node *find_backend_node(void *context, const struct flow *flow) {
    const struct route *route = agent_match_route(context, flow);
    const struct endpoint_attributes *attributes =
        route ? service_find_endpoint(route->service->service, &flow->backend) : nullptr;
    return attributes ? attributes->node : nullptr;
}

/* A failed zone enters the model as a shift, like those from any other source. */
static void put_detected_shift(struct cluster *cluster, const struct health_event *event) {
    struct shift shift = {.type = SHIFT_AUTOSHIFT,
                          .zone = zone_acquire(cluster, event->subject),
                          .created = get_wall_time() / SECOND,
                          .expires = NEVER,
                          .drain = NEVER,
                          .drain_idle = NEVER,
                          .rebalance = NEVER,
                          .min_remaining_percent =
                              event->is_zone_unreachable ? 0 : DEFAULT_MIN_REMAINING_PERCENT,
                          .comment = copy_string(event->evidence)};
    cluster_put_shift(cluster, DETECTED_SHIFT_NAME, &shift);
}

static void post_event(struct agent *agent, const struct health_event *event) {
    static const char *const reasons[HEALTH_EVENT_KIND_COUNT] = {
        [HEALTH_NODE_UNREACHABLE] = "NodeUnreachable", [HEALTH_NODE_REACHABLE] = "NodeReachable",
        [HEALTH_ZONE_SHIFTED] = "ZoneShifted",         [HEALTH_ZONE_RESTORED] = "ZoneReturned",
        [HEALTH_NODE_RESET] = "ConnectionsReset",      [HEALTH_SUPPRESSED] = "DetectionSuppressed",
        [HEALTH_UNSUPPRESSED] = "DetectionResumed"};
    assert(event->kind < HEALTH_EVENT_KIND_COUNT);
    bool is_about_node = event->kind == HEALTH_NODE_UNREACHABLE ||
                         event->kind == HEALTH_NODE_REACHABLE || event->kind == HEALTH_NODE_RESET;
    /* All agents post the same Event about a node or zone, whereas a suppression is their own. */
    bool is_about_self = event->kind == HEALTH_SUPPRESSED || event->kind == HEALTH_UNSUPPRESSED;
    AUTO_FREE char *subject = is_about_self
                                  ? format_string("%s %s", event->subject, agent->config->node_name)
                                  : format_string("%s %u", event->subject, event->flap_count);
    const char *name = is_about_node ? event->subject : agent->config->node_name;
    agent_post_observation(agent, (struct event){.object = {.kind = KIND_NODE, .name = name},
                                                 .reason = reasons[event->kind],
                                                 .is_warning = health_event_is_failure(event),
                                                 .subject = subject,
                                                 .message = event->message});
}

static void handle_event(void *context, const struct health_event *event) {
    struct agent *agent = context;
    if (event->kind == HEALTH_ZONE_SHIFTED)
        put_detected_shift(agent->cluster, event);
    else if (event->kind == HEALTH_ZONE_RESTORED)
        cluster_remove(agent->cluster, KIND_SHIFT, DETECTED_SHIFT_NAME);
    if (!event->is_covered_by_zone)
        post_event(agent, event);
}

static void refresh_node(void *context, const char *name) {
    struct agent *agent = context;
    if (agent->api_source)
        node_cache_fetch(&agent->api_source->node_cache, name);
}

static bool get_api_server_address(void *context, struct address *address, uint16_t *port) {
    const struct agent *agent = context;
    return agent->api_source && api_get_server_address(&agent->api_source->api, address, port);
}

static void stop_monitor(struct agent *agent) {
    if (agent->health_monitor)
        health_monitor_close(agent->health_monitor);
    free(TAKE(agent->health_monitor));
}

static int start_monitor(struct agent *agent, struct error *error) {
    const struct probe_config *config = &agent->config->probe;
    agent->health_monitor = NEW(struct health_monitor);
    *agent->health_monitor =
        (struct health_monitor){.cluster = agent->cluster,
                                .health = &agent->health,
                                .probe_port = (uint16_t)config->port,
                                .hooks = {.find_backend_node = find_backend_node,
                                          .handle_event = handle_event,
                                          .refresh_node = refresh_node,
                                          .get_api_server_address = get_api_server_address,
                                          .context = agent}};
    struct probe_settings settings = {.period = config->period,
                                      .timeout = config->timeout,
                                      .failure_threshold = config->failure_threshold,
                                      .success_threshold = config->success_threshold,
                                      .hold_down = config->hold_down,
                                      .reset_delay = config->reset_delay};
    return health_monitor_open(agent->health_monitor, settings, error);
}

static bool needs_direct_flow(void *context, const struct flow *flow) {
    const struct agent *agent = context;
    return agent->health_monitor && health_monitor_needs_direct_flow(agent->health_monitor, flow);
}

static void record_connect(void *context, const struct connect_result *result) {
    struct agent *agent = context;
    if (agent->health_monitor)
        health_monitor_record_connect(agent->health_monitor, result);
    ejection_setup_record(agent, result);
}

static void count_connect(void *agent, const struct weighted_connect *connect) {
    connect_report_record(agent, connect);
}

static void stop_sampler(struct agent *agent) {
    if (agent->connect_sampler)
        connect_sampler_close(agent->connect_sampler);
    free(TAKE(agent->connect_sampler));
}

static int start_sampler(struct agent *agent, struct error *error) {
    struct connect_sampler_hooks hooks = {.needs_direct_flow = needs_direct_flow,
                                          .report = record_connect,
                                          .count = count_connect,
                                          .context = agent};
    agent->connect_sampler = NEW(struct connect_sampler);
    return connect_sampler_open(agent->connect_sampler, hooks, agent->config->ejects_endpoints,
                                error);
}

static bool samples_continuously(const struct config *config) {
    return config->probe.enabled || config->ejects_endpoints;
}

void health_setup_start(struct agent *agent) {
    const struct config *config = agent->config;
    if (!samples_continuously(config))
        return;
    ejection_setup_start(agent);
    struct error error;
    if (start_sampler(agent, &error) < 0 ||
        (config->probe.enabled && start_monitor(agent, &error) < 0)) {
        log_error("dead nodes and failing endpoints will not be detected: %s", error.message);
        health_setup_stop(agent);
        health_reset(&agent->health);
    }
}

void health_setup_update(struct agent *agent) {
    if (samples_continuously(agent->config))
        return;
    if (!agent_has_pool_drain(agent)) {
        stop_sampler(agent);
        return;
    }
    struct error error;
    if (!agent->connect_sampler && start_sampler(agent, &error) < 0) {
        log_once(&agent->sampler_filter, LOG_WARNING,
                 "failed connects will not be counted for the pool drain: %s", error.message);
        stop_sampler(agent);
    }
}

void health_setup_stop(struct agent *agent) {
    stop_sampler(agent);
    ejection_setup_stop(agent);
    stop_monitor(agent);
}
