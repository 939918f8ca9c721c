#include "health/peer_health.h"

#include "health/guards.h"
#include "health/loss_test.h"
#include "health/outage.h"
#include "health/peer_evidence.h"
#include "health/peer_inspection.h"
#include "health/peer_reset.h"

/* A peer is marked only this soon after its loss test is confirmed. Later, the test is repeated. */
constexpr usec CONFIRMATION_VALIDITY = 2 * SECOND;
/* A guard is reported once it has held back a peer whose probes have failed for this long. */
constexpr usec SUPPRESSION_DELAY = 1500 * MILLISECOND;
/* For `peer_counts`. */
constexpr usec RECENT_TIME = 2 * SECOND;
/* The hold-down of a peer that answers only traffic continues this long after an answer. */
constexpr usec TRAFFIC_ANSWER_VALIDITY = 5 * SECOND;
/* An unreachable node gets no connections. If it recovers behind a firewall that drops probes, only
 * a half-open retry detects that. */
constexpr usec HALF_OPEN_DELAY = 15 * MINUTE;

static void set_peer_state(struct detector *detector, struct peer *peer, enum peer_state state,
                           const char *evidence) {
    assert((peer->state == PEER_UNREACHABLE) != (state == PEER_UNREACHABLE));
    peer->state = state;
    peer->is_reset_due = false;
    peer->consecutive_answered_probes = 0;
    peer_clear_failures(peer);
    detector->hooks.peer_changed(detector->hooks.context, peer, evidence);
}

static bool is_confirmation_stale(const struct detector *detector, const struct peer *peer) {
    usec confirm_time = peer->loss_test.confirm_time;
    return confirm_time && detector->now - confirm_time > CONFIRMATION_VALIDITY;
}

bool peer_health_is_unresponsive(const struct detector *detector, const struct peer *peer) {
    return peer->loss_test.confirm_time && peer_inspection_is_valid(detector, peer) &&
           guards_check_host(detector) == SUPPRESSION_NONE;
}

static void mark_unreachable(struct detector *detector, struct peer *peer, enum peer_sign sign) {
    if (sign == SIGN_UNANSWERED_CONNECTS || sign == SIGN_UNACKNOWLEDGED_DATA)
        outage_record_client_mark(detector);
    hold_down_begin_exclusion(&peer->hold_down, detector->now);
    peer->zone->last_mark_time = detector->now;
    peer->zone->mark_count++;
    AUTO_FREE char *evidence = peer_evidence_format(detector, peer, sign);
    set_peer_state(detector, peer, PEER_UNREACHABLE, evidence);
}

static void report_guard(struct detector *detector, const struct peer *peer) {
    if (!peer_evidence_exists(peer) && !peer->is_in_use)
        return;
    enum suppression guard = guards_check_host(detector);
    usec failure_duration = detector->now - peer->timeouts.first_time;
    bool is_overdue = failure_duration >= SUPPRESSION_DELAY;
    if (guard == SUPPRESSION_NONE) {
        bool has_loss = loss_counter_get_ratio(&peer->zone->short_term_loss) > MAX_LOCAL_LOSS_RATIO;
        if (is_overdue && has_loss && !peer->loss_test.confirm_time)
            guards_report_suppression(detector, SUPPRESSION_ZONE_LOSS, peer->zone);
    } else if (guard == SUPPRESSION_NO_CONNECTIVITY) {
        /* No controls are sent for a confirmed test, so missing answers mean nothing then. */
        if (is_overdue && !peer->loss_test.confirm_time &&
            detector->now - peer->last_probe_time < MAX_PROBE_RTT)
            guards_report_suppression(detector, guard, peer->zone);
    } else if (is_overdue || peer_evidence_exists(peer)) {
        guards_report_suppression(detector, guard, peer->zone);
    }
}

/* Whether further marks in `zone` wait for the next tick. The zone may be shifted in this one, and
 * its report then covers them. */
static bool is_zone_evaluation_due(const struct detector *detector, const struct peer_zone *zone) {
    bool is_at_threshold = zone->mark_count == UNREACHABLE_MARKED_COUNT ||
                           zone->mark_count == UNREACHABLE_INSPECTED_COUNT;
    return is_at_threshold && zone->last_mark_time == detector->now &&
           zone->state != ZONE_UNREACHABLE && peer_zone_is_silent(zone);
}

static void evaluate_failing_peer(struct detector *detector, struct peer *peer) {
    enum peer_sign sign = peer_evidence_get_sign(detector, peer);
    bool has_new_stall = peer->probe_requests.count > 0 &&
                         peer->probe_requests.first_time > peer->loss_test.confirm_time;
    if (is_confirmation_stale(detector, peer) &&
        (sign != SIGN_NONE || peer_evidence_exists(peer) || has_new_stall))
        loss_test_restart(peer);
    loss_test_evaluate(detector, peer);
    if (is_zone_evaluation_due(detector, peer->zone))
        return;
    if (sign != SIGN_NONE && peer_health_is_unresponsive(detector, peer))
        mark_unreachable(detector, peer, sign);
    else
        report_guard(detector, peer);
}

/* Rounded down to seconds. */
static usec get_exclusion_duration(const struct detector *detector, const struct peer *peer) {
    return (detector->now - peer->hold_down.exclusion_time) / SECOND * SECOND;
}

static bool answers_only_traffic(const struct detector *detector, const struct peer *peer) {
    return peer->last_traffic_answer_time > peer->last_probe_answer_time &&
           detector->now - peer->last_traffic_answer_time < TRAFFIC_ANSWER_VALIDITY;
}

static void evaluate_recovering_peer(struct detector *detector, struct peer *peer) {
    const struct probe_settings *settings = &detector->settings;
    hold_down_start_timer(&peer->hold_down, detector->now, settings->hold_down,
                          detector->random_state);
    if (!hold_down_has_expired(&peer->hold_down, detector->now))
        return;
    struct time_string duration = duration_to_string(get_exclusion_duration(detector, peer));
    if (peer->consecutive_answered_probes >= settings->success_threshold) {
        hold_down_end_exclusion(&peer->hold_down, detector->now);
        AUTO_FREE char *evidence = format_string(
            "it has answered %u consecutive probes, %s after it was marked unreachable",
            peer->consecutive_answered_probes, duration.text);
        set_peer_state(detector, peer, PEER_REACHABLE, evidence);
    } else if (peer->lost_probes.count > LOSS_STREAK_LIMIT &&
               answers_only_traffic(detector, peer) && peer->timeouts.count == 0) {
        hold_down_end_exclusion(&peer->hold_down, detector->now);
        AUTO_FREE char *evidence = format_string(
            "it answers traffic but no probes, %s after it was marked unreachable", duration.text);
        set_peer_state(detector, peer, PEER_UNMONITORED, evidence);
    }
}

static void retry_half_open(struct detector *detector, struct peer *peer) {
    peer->zone->background_timeout_count = 0;
    peer->zone->last_answer_time = detector->now;
    AUTO_FREE char *evidence =
        format_string("half-open retry after %s without an answer to its probes",
                      duration_to_string(get_exclusion_duration(detector, peer)).text);
    set_peer_state(detector, peer, PEER_REACHABLE, evidence);
}

static void evaluate_unreachable_peer(struct detector *detector, struct peer *peer) {
    /* Fewer than failure_threshold lost probes do not restart the hold-down. */
    bool is_answering = peer->timeouts.count < detector->settings.failure_threshold ||
                        answers_only_traffic(detector, peer);
    if (peer_is_recovering(peer) && is_answering) {
        evaluate_recovering_peer(detector, peer);
        return;
    }
    hold_down_stop_timer(&peer->hold_down);
    if (peer_reset_is_near(detector, peer))
        peer_reset_evaluate(detector, peer, peer_inspection_is_valid(detector, peer));
    else
        loss_test_restart(peer);
    if (get_exclusion_duration(detector, peer) >= HALF_OPEN_DELAY)
        retry_half_open(detector, peer);
}

static void count_peer(const struct detector *detector, const struct peer *peer,
                       struct peer_counts *counts) {
    counts->total++;
    if (peer->timeouts.count > 0 || detector->now - peer->last_answer_time > RECENT_TIME)
        counts->silent++;
    if (peer->state == PEER_REACHABLE && peer->timeouts.count > 0 &&
        detector->now - peer->timeouts.first_time < RECENT_TIME && loss_test_is_failing(peer))
        counts->newly_failing++;
}

void peer_health_evaluate(struct detector *detector) {
    struct peer_counts counts = {};
    FOR_EACH(zone, detector->zones) {
        FOR_EACH(entry, (*zone)->peers) {
            struct peer *peer = *entry;
            if (peer->last_evidence_time)
                peer_evidence_expire(peer, detector->now);
            if (peer->state == PEER_UNREACHABLE)
                evaluate_unreachable_peer(detector, peer);
            else if (peer->state == PEER_REACHABLE && peer->timeouts.count > 0)
                evaluate_failing_peer(detector, peer);
            count_peer(detector, peer, &counts);
        }
    }
    detector->peer_counts = counts;
}
