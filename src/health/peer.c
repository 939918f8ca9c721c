#include "health/peer.h"

constexpr int SUSPECT_ZONE_CONNECTION_FAILURES = 3;
/* A peer has been silent for at least this long when it is marked unreachable. */
constexpr usec MIN_DETECTION_TIME = 900 * MILLISECOND;

void failure_streak_add(struct failure_streak *streak, usec time) {
    if (streak->count == 0 || time < streak->first_time)
        streak->first_time = time;
    if (streak->count == 0 || time > streak->last_time)
        streak->last_time = time;
    streak->count++;
}

bool peer_is_suspect(const struct peer *peer) {
    return peer->state == PEER_REACHABLE && (peer->timeouts.count > 0 || peer->last_evidence_time ||
                                             peer->zone->state == ZONE_UNREACHABLE);
}

static void end_streak(struct failure_streak *streak, usec answer_time) {
    if (answer_time >= streak->first_time)
        streak->count = 0;
}

void peer_record_answer(struct peer *peer, usec send_time) {
    if (send_time <= peer->last_answer_time)
        return;
    peer->last_answer_time = send_time;
    peer->is_reset_due = false;
    peer->last_evidence_time = 0;
    FOR_EACH_IN(streak, peer->evidence, EVIDENCE_KIND_COUNT) {
        end_streak(streak, send_time);
        if (streak->count > 0 && streak->last_time > peer->last_evidence_time)
            peer->last_evidence_time = streak->last_time;
    }
    end_streak(&peer->timeouts, send_time);
    if (send_time > peer->probe_requests.last_time)
        peer->probe_requests.count = 0;
    if (send_time >= peer->loss_test.timeouts.first_time)
        peer->loss_test = (struct loss_test){};
    if (send_time > peer->zone->last_answer_time) {
        peer->zone->last_answer_time = send_time;
        peer->zone->background_timeout_count = 0;
        peer->zone->mark_count = 0;
    }
}

void peer_clear_failures(struct peer *peer) {
    FOR_EACH_IN(streak, peer->evidence, EVIDENCE_KIND_COUNT)
        streak->count = 0;
    peer->last_evidence_time = 0;
    peer->timeouts.count = 0;
    peer->loss_test = (struct loss_test){};
}

bool peer_is_recovering(const struct peer *peer) {
    /* An answer to a packet that was in flight at the mark counts too. */
    return peer->state == PEER_UNREACHABLE &&
           peer->last_answer_time > peer->hold_down.exclusion_time - MIN_DETECTION_TIME;
}

bool peer_is_inspected_since(const struct peer *peer, usec time) {
    return peer->inspection.start_time > peer->last_answer_time &&
           peer->inspection.start_time > time;
}

bool peer_zone_is_suspect(const struct peer_zone *zone) {
    return zone->state != ZONE_HEALTHY ||
           zone->connection_failures >= SUSPECT_ZONE_CONNECTION_FAILURES;
}

bool peer_zone_is_silent(const struct peer_zone *zone) {
    return zone->last_mark_time > zone->last_answer_time + MIN_DETECTION_TIME;
}

const char *zone_state_to_string(enum zone_state state) {
    static const char *const names[] = {[ZONE_HEALTHY] = "healthy",
                                        [ZONE_DEGRADED] = "degraded",
                                        [ZONE_UNREACHABLE] = "unreachable"};
    return names[state];
}
