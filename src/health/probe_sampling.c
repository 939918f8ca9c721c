/* All rates are in probes per second. */
#include "health/probe_sampling.h"

#include "health/guards.h"
#include "health/outage.h"
#include "health/probe_results.h"

#include <math.h>

/* The total for all zones while none is suspect. */
constexpr double IDLE_RATE = 20.0;
/* For each suspect zone, and for this host's zone, which it is compared with. */
constexpr double SUSPECT_ZONE_RATE = 30.0;
/* For each other zone while one is suspect. */
constexpr double OTHER_ZONE_RATE = 10.0;
constexpr double MAX_BACKGROUND_RATE = 100.0;

/* Control probes in each tick. During a sweep, more controls save probes of each failing peer. */
constexpr unsigned CONTROLS_PER_ZONE = 4;
constexpr unsigned SWEEP_CONTROLS_PER_ZONE = 6;
constexpr unsigned MAX_CONTROLS = 24;

/* Probes up to `count` peers of `zone` in round-robin order, and returns how many. It skips the
 * peers that are known to fail, and those that were probed within `min_interval`. */
static unsigned probe_next_peers(struct detector *detector, struct peer_zone *zone, unsigned count,
                                 usec min_interval) {
    unsigned sent_count = 0;
    for (size_t i = 0; i < zone->peers.count && sent_count < count; i++) {
        zone->probe_index = (zone->probe_index + 1) % zone->peers.count;
        struct peer *peer = zone->peers.items[zone->probe_index];
        bool is_excluded = peer->state == PEER_UNREACHABLE && !peer_is_recovering(peer);
        bool is_failing = peer->timeouts.count > 0 || peer->lost_probes.count > LOSS_STREAK_LIMIT;
        if (is_excluded || (is_failing && zone != &detector->references) ||
            detector->now - peer->last_probe_time + DETECTOR_TICK / 2 < min_interval)
            continue;
        probe_results_send(detector, peer, PROBE_BACKGROUND);
        sent_count++;
    }
    return sent_count;
}

static double get_background_rate(const struct detector *detector, const struct peer_zone *zone,
                                  bool has_suspect_zone) {
    if (zone->peers.count == 0)
        return 0;
    if (!has_suspect_zone)
        return IDLE_RATE * zone->peers.count / detector->peer_counts.total;
    bool is_compared = zone == detector->own_zone || peer_zone_is_suspect(zone);
    return is_compared ? SUSPECT_ZONE_RATE : OTHER_ZONE_RATE;
}

void probe_sampling_send_background(struct detector *detector, double seconds) {
    bool has_suspect_zone = false;
    FOR_EACH(zone, detector->zones)
        if (peer_zone_is_suspect(*zone))
            has_suspect_zone = true;
    double total_rate = 0;
    FOR_EACH(zone, detector->zones)
        total_rate += get_background_rate(detector, *zone, has_suspect_zone);
    double scale = total_rate > MAX_BACKGROUND_RATE ? MAX_BACKGROUND_RATE / total_rate : 1;
    usec min_interval = has_suspect_zone ? 0 : detector->settings.period;
    FOR_EACH(entry, detector->zones) {
        struct peer_zone *zone = *entry;
        double rate = get_background_rate(detector, zone, has_suspect_zone) * scale;
        zone->probe_tokens = fmod(zone->probe_tokens, 1) + rate * seconds;
        probe_next_peers(detector, zone, (unsigned)zone->probe_tokens, min_interval);
    }
}

static bool has_responders(const struct detector *detector, const struct peer_zone *zone) {
    return zone->last_response_time == detector->now;
}

/* Without a peer that has just answered, it searches for one instead. Returns the probe count. */
static unsigned send_zone_controls(struct detector *detector, struct peer_zone *zone,
                                   unsigned count) {
    if (!has_responders(detector, zone))
        return probe_next_peers(detector, zone, count, DETECTOR_TICK);
    /* The controls change in each tick, because a firewall may limit the answers of one node. */
    probe_next_peers(detector, zone, count / 2, detector->settings.period);
    const peer_vector *peers =
        zone->responders.count > 0 ? &zone->responders : &zone->control_responders;
    size_t offset = (size_t)nrand48(detector->random_state);
    for (size_t i = 0; i < count; i++)
        probe_results_send(detector, peers->items[(offset + i) % peers->count], PROBE_CONTROL);
    return count;
}

/* For the zones in which no peer answers. Zones that have responders go first. */
static void send_fallback_controls(struct detector *detector, unsigned count) {
    size_t zone_count = detector->zones.count;
    size_t offset = (size_t)nrand48(detector->random_state);
    for (size_t i = 0; i < zone_count; i++) {
        struct peer_zone *zone = detector->zones.items[(offset + i) % zone_count];
        if (has_responders(detector, zone)) {
            if (!zone->needs_controls)
                send_zone_controls(detector, zone, count);
            return;
        }
    }
    unsigned sent_count = 0;
    for (size_t i = 0; i < zone_count && sent_count < count; i++) {
        struct peer_zone *zone = detector->zones.items[(offset + i) % zone_count];
        if (!zone->needs_controls)
            sent_count += send_zone_controls(detector, zone, count / 2);
    }
    if (guards_accept_references(detector))
        send_zone_controls(detector, &detector->references, count);
}

void probe_sampling_send_controls(struct detector *detector) {
    unsigned zone_count = 0;
    FOR_EACH(zone, detector->zones)
        if ((*zone)->needs_controls)
            zone_count++;
    if (zone_count == 0)
        return;
    unsigned count = outage_is_sweeping(detector) ? SWEEP_CONTROLS_PER_ZONE : CONTROLS_PER_ZONE;
    unsigned zone_share = (MAX_CONTROLS + zone_count - 1) / zone_count;
    bool needs_fallback = false;
    FOR_EACH(zone, detector->zones) {
        if (!(*zone)->needs_controls)
            continue;
        send_zone_controls(detector, *zone, zone_share < count ? zone_share : count);
        if (!has_responders(detector, *zone))
            needs_fallback = true;
    }
    if (needs_fallback)
        send_fallback_controls(detector, count);
}
