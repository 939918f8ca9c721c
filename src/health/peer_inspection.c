#include "health/peer_inspection.h"

#include "health/loss_test.h"
#include "health/outage.h"
#include "health/peer_evidence.h"
#include "health/peer_reset.h"

/* All intervals count from the end of the last inspection. */
constexpr usec VALIDITY_WITH_CONNECTIONS = 1200 * MILLISECOND;
constexpr usec VALIDITY_WITHOUT_CONNECTIONS = 4 * SECOND;
/* For a failing peer with connections, one of which may begin to send. */
constexpr usec REPEAT_INTERVAL = SECOND;
/* Replaces REPEAT_INTERVAL after LONG_FAILURE, by which time the Node has turned unready. */
constexpr usec SLOW_REPEAT_INTERVAL = 10 * SECOND;
constexpr usec LONG_FAILURE = 2 * MINUTE;
/* The inspection that precedes a reset is to end this long before it. */
constexpr usec RESET_LEAD_TIME = 600 * MILLISECOND;

static bool is_inspected_in_test(const struct peer *peer) {
    const struct failure_streak *timeouts = &peer->loss_test.timeouts;
    return timeouts->count > 0 && peer_is_inspected_since(peer, timeouts->first_time);
}

bool peer_inspection_is_valid(const struct detector *detector, const struct peer *peer) {
    bool may_reset = peer->inspection.has_connections || peer->state == PEER_UNREACHABLE;
    usec validity = may_reset ? VALIDITY_WITH_CONNECTIONS : VALIDITY_WITHOUT_CONNECTIONS;
    return is_inspected_in_test(peer) && detector->now - peer->inspection_end_time <= validity;
}

static bool is_due_while_reachable(const struct detector *detector, const struct peer *peer) {
    bool is_sweeping = outage_is_sweeping(detector);
    /* Inspections run in any case during a sweep, and one more peer adds little to their cost. */
    bool is_failing = is_sweeping ? peer->loss_test.timeouts.count > 0 : loss_test_is_failing(peer);
    if (!is_failing)
        return false;
    bool has_evidence = peer_evidence_exists(peer);
    if (!is_inspected_in_test(peer)) {
        bool is_in_outage =
            is_sweeping || outage_is_confirmed(detector) || peer_zone_is_silent(peer->zone);
        return has_evidence || peer->is_in_use || (peer->has_endpoints && is_in_outage);
    }
    usec age = detector->now - peer->inspection_end_time;
    if (!peer->is_in_use && !peer->inspection.has_connections)
        return has_evidence && age >= VALIDITY_WITHOUT_CONNECTIONS;
    bool is_long_failure = detector->now - peer->timeouts.first_time > LONG_FAILURE;
    return age >= (is_long_failure && !has_evidence ? SLOW_REPEAT_INTERVAL : REPEAT_INTERVAL);
}

static bool is_due_while_unreachable(const struct detector *detector, const struct peer *peer) {
    /* A peer that recovers behind a firewall gets no traffic, so only inspections show its life. */
    if (peer_is_recovering(peer) && peer->last_traffic_answer_time > peer->last_probe_answer_time &&
        peer->timeouts.count > 0 && peer->inspection.start_time <= peer->last_answer_time)
        return true;
    usec duration = peer->inspection_end_time - peer->inspection.start_time;
    return detector->now >= peer_reset_get_time(detector, peer) - RESET_LEAD_TIME - duration &&
           loss_test_is_failing(peer) && !peer_inspection_is_valid(detector, peer);
}

bool peer_inspection_is_due(const struct detector *detector, const struct peer *peer) {
    switch (peer->state) {
    case PEER_REACHABLE:
        return peer->timeouts.count > 0 && is_due_while_reachable(detector, peer);
    case PEER_UNREACHABLE:
        return is_due_while_unreachable(detector, peer);
    case PEER_UNMONITORED:
        /* An answer from one of its endpoints shows that its zone is reachable. */
        return peer->has_endpoints && peer_zone_is_silent(peer->zone) &&
               !peer_is_inspected_since(peer, peer->zone->last_answer_time);
    }
    unreachable();
}
