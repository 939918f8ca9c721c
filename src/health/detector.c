#include "health/detector.h"

#include "health/guards.h"
#include "health/loss_test.h"
#include "health/outage.h"
#include "health/peer_evidence.h"
#include "health/peer_health.h"
#include "health/peer_inspection.h"
#include "health/probe_results.h"
#include "health/schedule.h"
#include "health/zone_health.h"

constexpr usec LONG_TIME_CONSTANT = 4 * SECOND;
constexpr usec SHORT_TIME_CONSTANT = 2 * SECOND;
constexpr usec RECENT_TIME_CONSTANT = 400 * MILLISECOND;
/* Requests for a probe are consecutive if they are at most this far apart. */
constexpr usec MAX_REQUEST_GAP = 1800 * MILLISECOND;
/* Smaller counters stop decaying, which keeps them from becoming subnormal. */
constexpr double NEGLIGIBLE_COUNT = 1e-6;

static struct peer_zone *get_or_create_zone(struct detector *detector, const char *name) {
    FOR_EACH(zone, detector->zones)
        if (strings_equal((*zone)->name, name))
            return *zone;
    struct peer_zone *zone = NEW(struct peer_zone);
    zone->name = copy_string(name);
    PUSH(detector->zones, zone);
    return zone;
}

void detector_set_own_zone(struct detector *detector, const char *zone_name) {
    detector->own_zone = get_or_create_zone(detector, zone_name);
}

static struct peer *add_zone_peer(struct detector *detector, struct peer_zone *zone, void *owner) {
    struct peer *peer = NEW(struct peer);
    *peer = (struct peer){.owner = owner, .zone = zone, .state = PEER_UNMONITORED};
    /* A random index keeps the agents of a cluster from probing in the same order. */
    PUSH(zone->peers, peer);
    size_t index = (size_t)nrand48(detector->random_state) % zone->peers.count;
    zone->peers.items[zone->peers.count - 1] = zone->peers.items[index];
    zone->peers.items[index] = peer;
    return peer;
}

struct peer *detector_add_peer(struct detector *detector, const char *zone_name, void *owner) {
    return add_zone_peer(detector, get_or_create_zone(detector, zone_name), owner);
}

struct peer *detector_add_reference(struct detector *detector, void *owner) {
    return add_zone_peer(detector, &detector->references, owner);
}

void detector_restore_peer(struct peer *peer, bool is_unreachable, usec now) {
    assert(peer->state == PEER_UNMONITORED);
    peer->state = is_unreachable ? PEER_UNREACHABLE : PEER_REACHABLE;
    if (is_unreachable)
        hold_down_begin_exclusion(&peer->hold_down, now);
}

void detector_remove_peer(struct detector *detector, struct peer *peer) {
    probe_results_cancel(detector, peer);
    struct peer_zone *zone = peer->zone;
    size_t index = 0;
    while (index < zone->peers.count && zone->peers.items[index] != peer)
        index++;
    assert(index < zone->peers.count);
    zone->peers.count--;
    zone->peers.items[index] = zone->peers.items[zone->peers.count];
    free(peer);
}

static void release_zone(struct peer_zone *zone) {
    FOR_EACH(peer, zone->peers)
        free(*peer);
    RELEASE(zone->peers);
    RELEASE(zone->responders);
    RELEASE(zone->control_responders);
    free(zone->name);
}

void detector_release(struct detector *detector) {
    probe_results_cancel(detector, nullptr);
    FOR_EACH(zone, detector->zones) {
        release_zone(*zone);
        free(*zone);
    }
    release_zone(&detector->references);
    RELEASE(detector->zones);
    RELEASE(detector->probes);
}

void detector_record_answer(struct detector *detector, struct peer *peer, usec start_time) {
    peer_record_answer(peer, start_time);
    if (start_time > peer->last_traffic_answer_time)
        peer->last_traffic_answer_time = start_time;
    /* Traffic is answered while probes fail, so a firewall drops the probes. */
    if (peer->state == PEER_REACHABLE && peer->lost_probes.count > LOSS_STREAK_LIMIT &&
        start_time > peer->lost_probes.last_time) {
        peer->state = PEER_UNMONITORED;
        peer_clear_failures(peer);
        /* If an outage has ended instead, a new first probe shows that. */
        peer->last_probe_time = 0;
    }
}

void detector_record_evidence(struct detector *detector, struct peer *peer, enum evidence_kind kind,
                              usec time) {
    peer_evidence_record(peer, kind, time);
}

void detector_request_probe(struct detector *detector, struct peer *peer) {
    if (detector->now - peer->probe_requests.last_time > MAX_REQUEST_GAP)
        peer->probe_requests.count = 0;
    failure_streak_add(&peer->probe_requests, detector->now);
}

bool detector_needs_inspection(const struct detector *detector, const struct peer *peer) {
    return peer_inspection_is_due(detector, peer) &&
           detector->local_loss_ratio <= MAX_LOCAL_LOSS_RATIO;
}

void detector_record_inspection(struct detector *detector, struct peer *peer,
                                struct inspection_result result) {
    peer->inspection = result;
    peer->inspection_end_time = detector->now;
}

bool detector_should_move_connects(const struct detector *detector, const struct peer *peer) {
    return peer->evidence[EVIDENCE_UNANSWERED_CONNECT].count > 0 &&
           peer_health_is_unresponsive(detector, peer);
}

static void decay_counters(struct detector *detector, usec elapsed) {
    double long_factor = decay_get_factor(elapsed, LONG_TIME_CONSTANT);
    double short_factor = decay_get_factor(elapsed, SHORT_TIME_CONSTANT);
    detector->local_loss_ratio *= long_factor;
    loss_counter_decay(&detector->recent_control_loss,
                       decay_get_factor(elapsed, RECENT_TIME_CONSTANT));
    loss_counter_decay(&detector->references.short_term_loss, short_factor);
    FOR_EACH(entry, detector->zones) {
        struct peer_zone *zone = *entry;
        loss_counter_decay(&zone->short_term_loss, short_factor);
        loss_counter_decay(&zone->loss, long_factor);
        zone->connection_failures *= long_factor;
        FOR_EACH(peer, zone->peers)
            if ((*peer)->loss.total > NEGLIGIBLE_COUNT)
                loss_counter_decay(&(*peer)->loss, long_factor);
    }
}

/* If this process was paused, the whole machine may have been, and may have dropped answers. */
static void record_pause(struct detector *detector, usec duration) {
    detector->pause_end_time = detector->now;
    detector->pause_duration = duration;
    probe_results_cancel(detector, nullptr);
    FOR_EACH(zone, detector->zones) {
        FOR_EACH(peer, (*zone)->peers) {
            loss_test_restart(*peer);
            if ((*peer)->last_evidence_time)
                guards_report_suppression(detector, SUPPRESSION_PAUSED, *zone);
        }
    }
}

void detector_run_tick(struct detector *detector, usec now) {
    assert(now >= detector->now);
    if (now == detector->now)
        return;
    usec elapsed = detector->now ? now - detector->now : DETECTOR_TICK;
    detector->now = now;
    if (elapsed > MAX_PROBE_RTT)
        record_pause(detector, elapsed);
    probe_results_collect(detector);
    decay_counters(detector, elapsed);
    guards_update(detector);
    peer_health_evaluate(detector);
    outage_evaluate(detector);
    zone_health_evaluate(detector);
    schedule_send_probes(detector, elapsed);
}

const char *suppression_to_string(enum suppression suppression) {
    static const char *const labels[SUPPRESSION_COUNT] = {
        [SUPPRESSION_NONE] = "none",
        [SUPPRESSION_NO_CONNECTIVITY] = "no_connectivity",
        [SUPPRESSION_LOCAL_LOSS] = "local_loss",
        [SUPPRESSION_PAUSED] = "paused",
        [SUPPRESSION_ZONE_LOSS] = "zone_loss",
        [SUPPRESSION_SEVERAL_ZONES] = "several_zones",
        [SUPPRESSION_OWN_ZONE] = "own_zone",
    };
    assert(suppression < SUPPRESSION_COUNT);
    return labels[suppression];
}
