#include "server/health_metrics.h"

static void write_nodes(struct exposition *out, const struct health_monitor *monitor) {
    static const char *const kind_labels[HEALTH_VERDICT_KIND_COUNT] = {"node_dead", "node_back",
                                                                       "zone_shifted", "zone_back"};
    expose_metric(out, "zoneproxy_peer_nodes", "gauge", "Other nodes that host endpoints.");
    expose_sample(out, (double)monitor->reachable_count, LABELS("state", "alive"));
    expose_sample(out, (double)monitor->unreachable_count, LABELS("state", "dead"));
    expose_sample(out, (double)monitor->unmonitored.count, LABELS("state", "unprotected"));
    expose_metric(out, "zoneproxy_verdicts_total", "counter",
                  "Changes of the health state of nodes and zones.");
    for (size_t kind = 0; kind < COUNT_OF(kind_labels); kind++)
        expose_sample(out, (double)monitor->event_counts[kind],
                      LABELS("verdict", kind_labels[kind]));
}

static void write_detector(struct exposition *out, const struct detector *detector) {
    expose_unlabelled_metric(out, "zoneproxy_probes_total", "counter",
                             "Probes sent to other nodes.", (double)detector->probes_sent);
    expose_unlabelled_metric(out, "zoneproxy_probes_lost_total", "counter",
                             "Probes that got no answer.", (double)detector->probes_lost);
    expose_metric(out, "zoneproxy_zone_unhealthy", "gauge",
                  "1 for each zone that is unreachable or degraded, whether or not it is shifted.");
    FOR_EACH(zone, detector->zones)
        if ((*zone)->state != ZONE_HEALTHY)
            expose_sample(
                out, 1,
                LABELS("zone", (*zone)->name, "state", zone_state_to_string((*zone)->state)));
    expose_metric(out, "zoneproxy_detection_suppressed", "gauge",
                  "1 while a guard keeps a failing node or zone from being excluded.");
    for (enum suppression reason = SUPPRESSION_NONE + 1; reason < SUPPRESSION_COUNT; reason++)
        expose_sample(out, reason == detector->suppression ? 1 : 0,
                      LABELS("reason", suppression_to_string(reason)));
}

static void write_resets(struct exposition *out, const struct dataplane *dataplane) {
    expose_metric(out, "zoneproxy_connections_reset_total", "counter",
                  "Established TCP connections that the agent has reset.");
    for (enum reset_cause cause = 0; cause < RESET_CAUSE_COUNT; cause++)
        expose_sample(out, (double)dataplane_get_reset_count(dataplane, cause),
                      LABELS("cause", reset_cause_to_string(cause)));
}

static void write_ejections(struct exposition *out, const struct agent_status *agent) {
    static const char *const event_labels[EJECTION_EVENT_KIND_COUNT] = {
        [EJECTION_EVENT_EJECTED] = "ejected",
        [EJECTION_EVENT_HALF_OPEN] = "half_open",
        [EJECTION_EVENT_RECOVERED] = "recovered",
        [EJECTION_EVENT_CANCELLED] = "cancelled"};
    /* Not "service", which the Prometheus Operator sets as a target label. */
    expose_metric(out, "zoneproxy_ejected_endpoints", "gauge",
                  "Ejected endpoints of each Service that has some, counted once for each port.");
    FOR_EACH_HASHED(ejections, agent->health->ejections.services)
        if (service_ejections_count(ejections))
            expose_sample(out, (double)service_ejections_count(ejections),
                          LABELS("service_name", ejections->service_key));
    expose_metric(out, "zoneproxy_ejection_events_total", "counter",
                  "Changes of the ejection state of endpoints.");
    for (enum ejection_event_kind kind = 0; kind < EJECTION_EVENT_KIND_COUNT; kind++)
        expose_sample(out, (double)agent->ejector->event_counts[kind],
                      LABELS("event", event_labels[kind]));
}

void health_metrics_write(struct exposition *out, const struct agent_status *agent) {
    if (agent->health_monitor) {
        write_nodes(out, agent->health_monitor);
        write_detector(out, &agent->health_monitor->detector);
    }
    write_resets(out, agent->dataplane);
    if (agent->ejector)
        write_ejections(out, agent);
}
