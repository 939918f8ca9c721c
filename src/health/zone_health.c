#include "health/zone_health.h"

#include "health/guards.h"

#include <math.h>

/* A zone becomes ZONE_DEGRADED when it reaches all three. */
constexpr double DEGRADED_LOSS_RATIO = 0.15;
constexpr int DEGRADED_LOST_PROBES = 7;
constexpr int DEGRADED_CONNECTION_FAILURES = 2;
/* Loss below either of these is low. */
constexpr double LOW_LOSS_RATIO = 0.08;
constexpr double LOW_LOSS_COUNT = 2.5;
/* The samples needed from the other zones before a degraded zone is shifted. */
constexpr int MIN_BASELINE_SAMPLES = 25;
/* The G statistic by which its loss must differ from theirs. */
constexpr double MIN_LOSS_SIGNIFICANCE = 25;
/* The difference must last this long. When loss sets in on this host's link, it shows first in
 * whichever zone was being probed most. */
constexpr usec MIN_SIGNIFICANT_DURATION = 2 * SECOND;
/* No degraded zone is shifted this soon after a fault of this host, whose loss is still counted. */
constexpr usec LOCAL_FAULT_MEMORY = 10 * SECOND;
/* Unless all of a zone's peers fail, ZONE_UNREACHABLE requires this many background timeouts. */
constexpr unsigned UNREACHABLE_BACKGROUND_TIMEOUTS = 8;
/* Peers that fail together may still give their last answers this far apart. */
constexpr usec SIMULTANEITY_TOLERANCE = SECOND;

struct zone_stats {
    unsigned monitored_count, unmonitored_count;
    unsigned answering_count; /* PEER_REACHABLE, and no probe has timed out */
    unsigned marked_count;    /* after the zone's last_answer_time */
    /* The peers with endpoints that are not PEER_UNREACHABLE, by whether an inspection began after
     * the zone's last_answer_time. */
    unsigned inspected_count, uninspected_count;
    unsigned uninspected_unmonitored_count;
    /* The inspected peers whose probes began to fail when the zone fell silent, and whose endpoints
     * answer none either. */
    unsigned simultaneous_count;
    struct loss_counter worst_peer_loss; /* of the peer with the most lost probes */
};

static void add_peer_stats(struct zone_stats *stats, const struct peer *peer) {
    usec last_answer_time = peer->zone->last_answer_time;
    if (peer->loss.lost > stats->worst_peer_loss.lost)
        stats->worst_peer_loss = peer->loss;
    /* A control that was first probed after the zone fell silent says nothing about firewalls. */
    bool has_failed_earlier =
        peer->timeouts.count > 0 && peer->timeouts.first_time < last_answer_time;
    if (peer->state != PEER_UNMONITORED)
        stats->monitored_count++;
    else if (peer->has_endpoints || peer->is_in_use || has_failed_earlier)
        stats->unmonitored_count++;
    if (peer->state == PEER_REACHABLE && peer->timeouts.count == 0)
        stats->answering_count++;
    if (peer->state == PEER_UNREACHABLE) {
        if (peer->hold_down.exclusion_time > last_answer_time)
            stats->marked_count++;
    } else if (peer->has_endpoints && peer_is_inspected_since(peer, last_answer_time)) {
        stats->inspected_count++;
        if (peer->state == PEER_REACHABLE && peer->inspection.has_unanswered_endpoint_probe &&
            peer->timeouts.count > 0 &&
            peer->timeouts.first_time >= last_answer_time - SIMULTANEITY_TOLERANCE)
            stats->simultaneous_count++;
    } else if (peer->has_endpoints) {
        stats->uninspected_count++;
        if (peer->state == PEER_UNMONITORED)
            stats->uninspected_unmonitored_count++;
    }
}

static struct zone_stats compute_zone_stats(const struct peer_zone *zone) {
    struct zone_stats stats = {};
    FOR_EACH(peer, zone->peers)
        add_peer_stats(&stats, *peer);
    return stats;
}

static bool is_unreachable(const struct peer_zone *zone, const struct zone_stats *stats) {
    if (!peer_zone_is_silent(zone) || stats->marked_count == 0 ||
        stats->unmonitored_count >= stats->monitored_count)
        return false;
    if (zone->state == ZONE_UNREACHABLE) /* hysteresis */
        return true;
    if (stats->uninspected_unmonitored_count > 0)
        return false;
    if (stats->answering_count > 0 &&
        zone->background_timeout_count < UNREACHABLE_BACKGROUND_TIMEOUTS)
        return false;
    /* One mark suffices if most others failed with it, because their clients may only be waiting.
     */
    if (stats->marked_count < UNREACHABLE_MARKED_COUNT &&
        2 * stats->simultaneous_count <= stats->inspected_count &&
        stats->inspected_count + stats->uninspected_count > 0)
        return false;
    return stats->uninspected_count == 0 ||
           stats->marked_count + stats->inspected_count >= UNREACHABLE_INSPECTED_COUNT;
}

/* The worst peer is excluded, so that one faulty node does not degrade its zone. Connections must
 * fail too, because a firewall may rate-limit probes. */
static bool is_degraded(const struct peer_zone *zone, const struct zone_stats *stats) {
    struct loss_counter loss = {
        .lost = zone->loss.lost - stats->worst_peer_loss.lost,
        .total = zone->loss.total - stats->worst_peer_loss.total,
    };
    double loss_ratio = loss_counter_get_ratio(&loss);
    if (zone->state == ZONE_DEGRADED) /* hysteresis */
        return loss.lost >= 1 && loss_ratio >= LOW_LOSS_RATIO;
    return loss.lost >= DEGRADED_LOST_PROBES && loss_ratio >= DEGRADED_LOSS_RATIO &&
           zone->connection_failures >= DEGRADED_CONNECTION_FAILURES;
}

static enum zone_state compute_zone_state(const struct detector *detector,
                                          const struct peer_zone *zone) {
    /* This host is alive, so the failure of the only other node says nothing about their zone. */
    if (zone == detector->own_zone && zone->peers.count == 1)
        return ZONE_HEALTHY;
    if (string_is_empty(zone->name) || (!peer_zone_is_suspect(zone) && !peer_zone_is_silent(zone)))
        return ZONE_HEALTHY;
    struct zone_stats stats = compute_zone_stats(zone);
    if (is_unreachable(zone, &stats))
        return ZONE_UNREACHABLE;
    return is_degraded(zone, &stats) ? ZONE_DEGRADED : ZONE_HEALTHY;
}

static bool is_answering_with_low_loss(const struct peer_zone *zone, usec now) {
    return zone->state == ZONE_HEALTHY && now - zone->last_answer_time < 2 * MAX_PROBE_RTT &&
           (zone->loss.lost < LOW_LOSS_COUNT ||
            loss_counter_get_ratio(&zone->loss) < LOW_LOSS_RATIO);
}

/* The control zone is this host's zone, or any zone if that has no answering peer. */
static bool has_healthy_control_zone(const struct detector *detector) {
    const struct peer_zone *own_zone = detector->own_zone;
    if (own_zone && compute_zone_stats(own_zone).answering_count > 0)
        return is_answering_with_low_loss(own_zone, detector->now);
    FOR_EACH(zone, detector->zones)
        if (is_answering_with_low_loss(*zone, detector->now))
            return true;
    return false;
}

/* The maximum log-likelihood of `loss` under a binomial model. */
static double get_log_likelihood(struct loss_counter loss) {
    double ratio = loss_counter_get_ratio(&loss);
    if (ratio <= 0 || ratio >= 1)
        return 0;
    return loss.lost * log(ratio) + (loss.total - loss.lost) * log(1 - ratio);
}

/* Whether the other zones have low loss, and chance does not explain the difference (a G-test). */
static bool has_significant_loss(const struct detector *detector,
                                 const struct peer_zone *degraded_zone) {
    struct loss_counter baseline = {};
    FOR_EACH(zone, detector->zones)
        if (*zone != degraded_zone)
            loss_counter_add(&baseline, (*zone)->loss.lost, (*zone)->loss.total);
    if (baseline.total < MIN_BASELINE_SAMPLES ||
        loss_counter_get_ratio(&baseline) >= LOW_LOSS_RATIO)
        return false;
    struct loss_counter pooled = baseline;
    loss_counter_add(&pooled, degraded_zone->loss.lost, degraded_zone->loss.total);
    double statistic = 2 * (get_log_likelihood(baseline) + get_log_likelihood(degraded_zone->loss) -
                            get_log_likelihood(pooled));
    return statistic >= MIN_LOSS_SIGNIFICANCE;
}

static bool is_local_fault_recent(const struct detector *detector) {
    return detector->last_local_fault_time &&
           detector->now - detector->last_local_fault_time < LOCAL_FAULT_MEMORY;
}

static char *format_shift_evidence(const struct peer_zone *zone, usec now) {
    if (zone->state == ZONE_UNREACHABLE)
        return format_string(
            "none of its nodes has answered for %.1f s, and %u of them had other signs of failure",
            usec_to_seconds(now - zone->last_answer_time), compute_zone_stats(zone).marked_count);
    return format_string("probe loss is %.0f%% across several nodes, and Service connections fail",
                         100 * loss_counter_get_ratio(&zone->loss));
}

/* Starts a shift of `zone`, or updates the cause of its current shift. */
static void shift_zone(struct detector *detector, struct peer_zone *zone) {
    assert(zone->state != ZONE_HEALTHY && zone != detector->own_zone);
    assert(!detector->shifted_zone || detector->shifted_zone == zone);
    if (!detector->shifted_zone)
        hold_down_begin_exclusion(&zone->hold_down, detector->now);
    detector->shifted_zone = zone;
    detector->shifted_zone_state = zone->state;
    AUTO_FREE char *evidence = format_shift_evidence(zone, detector->now);
    detector->hooks.zone_changed(detector->hooks.context, zone, evidence);
}

static void end_shift(struct detector *detector, const char *evidence) {
    struct peer_zone *zone = TAKE(detector->shifted_zone);
    assert(zone);
    hold_down_end_exclusion(&zone->hold_down, detector->now);
    detector->hooks.zone_changed(detector->hooks.context, zone, evidence);
}

static void evaluate_current_shift(struct detector *detector, size_t unhealthy_count) {
    struct peer_zone *zone = detector->shifted_zone;
    if (unhealthy_count == 0) {
        hold_down_start_timer(&zone->hold_down, detector->now, detector->settings.hold_down,
                              detector->random_state);
        if (hold_down_has_expired(&zone->hold_down, detector->now))
            end_shift(detector, "it was healthy for the whole hold-down period");
    } else if (unhealthy_count == 1 && zone->state != ZONE_HEALTHY) {
        hold_down_stop_timer(&zone->hold_down);
    } else {
        end_shift(detector, "another zone is unhealthy");
    }
}

/* `zone` is the only unhealthy one. */
static void evaluate_unhealthy_zone(struct detector *detector, struct peer_zone *zone) {
    if (detector->shifted_zone && detector->shifted_zone_state == zone->state)
        return;
    if (zone->state == ZONE_DEGRADED &&
        (is_local_fault_recent(detector) || !zone->significant_loss_time ||
         detector->now - zone->significant_loss_time < MIN_SIGNIFICANT_DURATION))
        return;
    enum suppression guard = guards_check_host(detector);
    if (guard == SUPPRESSION_NONE &&
        (zone == detector->own_zone || !has_healthy_control_zone(detector)))
        guard = SUPPRESSION_OWN_ZONE;
    if (guard == SUPPRESSION_NONE)
        shift_zone(detector, zone);
    else
        guards_report_suppression(detector, guard, zone);
}

void zone_health_evaluate(struct detector *detector) {
    struct peer_zone *unhealthy_zone = nullptr;
    size_t unhealthy_count = 0;
    FOR_EACH(entry, detector->zones) {
        struct peer_zone *zone = *entry;
        zone->state = compute_zone_state(detector, zone);
        if (zone->state != ZONE_DEGRADED || !has_significant_loss(detector, zone))
            zone->significant_loss_time = 0;
        else if (!zone->significant_loss_time)
            zone->significant_loss_time = detector->now;
        if (zone->state != ZONE_HEALTHY) {
            unhealthy_zone = zone;
            unhealthy_count++;
        }
    }
    if (detector->shifted_zone)
        evaluate_current_shift(detector, unhealthy_count);
    if (unhealthy_count == 1) {
        evaluate_unhealthy_zone(detector, unhealthy_zone);
    } else if (unhealthy_count > 1) {
        enum suppression guard = guards_check_host(detector);
        guards_report_suppression(detector,
                                  guard == SUPPRESSION_NONE ? SUPPRESSION_SEVERAL_ZONES : guard,
                                  unhealthy_zone);
    }
}
