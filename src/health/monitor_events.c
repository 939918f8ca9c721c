#include "health/monitor_events.h"

#include "base/event_log.h"

static void publish_event(struct health_monitor *monitor, const struct health_event *event) {
    monitor->event_counts[event->kind]++;
    monitor->update_time = 0;
    event_log_append(health_event_is_failure(event) ? LOG_WARNING : LOG_INFO, "verdict", "%s",
                     event->message);
    monitor->hooks.handle_event(monitor->hooks.context, event);
}

static void publish_node_event(struct health_monitor *monitor, const struct peer *peer,
                               enum health_event_kind kind, const char *evidence,
                               const char *message) {
    bool is_covered = peer->zone == monitor->detector.shifted_zone;
    if (is_covered && kind == HEALTH_NODE_RESET) {
        is_covered = monitor->has_reported_zone_reset;
        monitor->has_reported_zone_reset = true;
    }
    publish_event(monitor, &(struct health_event){.kind = kind,
                                                  .subject = peer_get_node(peer)->name,
                                                  .evidence = evidence,
                                                  .message = message,
                                                  .flap_count = peer->hold_down.flap_count,
                                                  .is_covered_by_zone = is_covered});
}

void monitor_report_peer(void *monitor, struct peer *peer, const char *evidence) {
    struct monitored_node *node = peer_get_node(peer);
    bool is_unreachable = peer->state == PEER_UNREACHABLE;
    replace_string(&node->evidence, is_unreachable ? copy_string(evidence) : nullptr);
    node->urgent_since = get_monotonic_time();
    AUTO_FREE char *message =
        format_string("node %s is %s: %s", node->name, is_unreachable ? "dead" : "back", evidence);
    publish_node_event(monitor, peer,
                       is_unreachable ? HEALTH_NODE_UNREACHABLE : HEALTH_NODE_REACHABLE, evidence,
                       message);
}

void monitor_report_reset(void *context, struct peer *peer, const char *evidence) {
    struct health_monitor *monitor = context;
    monitor->update_time = 0;
    if (!peer->is_in_use)
        return;
    AUTO_FREE char *message = format_string("resetting the connections to node %s: %s",
                                            peer_get_node(peer)->name, evidence);
    publish_node_event(monitor, peer, HEALTH_NODE_RESET, evidence, message);
}

void monitor_report_zone(void *context, const struct peer_zone *zone, const char *evidence) {
    struct health_monitor *monitor = context;
    monitor->has_reported_zone_reset = false;
    bool is_shifted = monitor->detector.shifted_zone != nullptr;
    bool is_unreachable = monitor->detector.shifted_zone_state == ZONE_UNREACHABLE;
    const char *condition = zone_state_to_string(monitor->detector.shifted_zone_state);
    AUTO_FREE char *message =
        format_string("zone %s is %s: %s", zone->name, is_shifted ? condition : "back", evidence);
    publish_event(monitor, &(struct health_event){.kind = is_shifted ? HEALTH_ZONE_SHIFTED
                                                                     : HEALTH_ZONE_RESTORED,
                                                  .subject = zone->name,
                                                  .evidence = evidence,
                                                  .message = message,
                                                  .flap_count = zone->hold_down.flap_count,
                                                  .is_zone_unreachable = is_unreachable});
}

void monitor_report_suppression(void *context, const char *evidence) {
    struct health_monitor *monitor = context;
    bool is_suppressed = monitor->detector.suppression != SUPPRESSION_NONE;
    replace_string(&monitor->suppression_evidence, is_suppressed ? copy_string(evidence) : nullptr);
    AUTO_FREE char *message =
        format_string("detection of dead nodes %s: %s",
                      is_suppressed ? "is suppressed" : "has resumed", evidence);
    publish_event(monitor, &(struct health_event){
                               .kind = is_suppressed ? HEALTH_SUPPRESSED : HEALTH_UNSUPPRESSED,
                               .subject = suppression_to_string(monitor->detector.suppression),
                               .evidence = evidence,
                               .message = message});
}
