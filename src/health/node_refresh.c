#include "health/node_refresh.h"

constexpr usec MIN_INTERVAL = SECOND;
constexpr usec MAX_INTERVAL = 5 * MINUTE;
/* With fewer, the cause may be packet loss. */
constexpr unsigned MIN_LOST_PROBES = 2;

static bool is_answering(const struct peer *peer) {
    return peer && peer->lost_probes.count < MIN_LOST_PROBES;
}

/* Its clients may all be waiting, and then only its Node can supply the evidence. */
static bool is_waiting_for_evidence(const struct monitored_node *node) {
    return node->peer && node->peer->state == PEER_REACHABLE && node->peer->is_in_use &&
           node->was_ready;
}

bool node_refresh_take_due(struct monitored_node *node, usec now) {
    bool is_needed = node->has_endpoints || (node->peer && node->peer->is_in_use);
    bool is_zone_unreachable = node->peer && node->peer->zone->state == ZONE_UNREACHABLE;
    if (!is_needed || is_answering(node->peer) || is_zone_unreachable) {
        node->refresh_interval = 0;
        return false;
    }
    if (is_waiting_for_evidence(node))
        node->refresh_interval = MIN_INTERVAL;
    if (now - node->refresh_time + DETECTOR_TICK < node->refresh_interval)
        return false;
    node->refresh_time = now;
    node->refresh_interval = node->refresh_interval ? 2 * node->refresh_interval : MIN_INTERVAL;
    if (node->refresh_interval > MAX_INTERVAL)
        node->refresh_interval = MAX_INTERVAL;
    return true;
}
