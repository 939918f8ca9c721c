#include "health/guards.h"

#include <math.h>

constexpr int MIN_LOCAL_LOSS_SAMPLES = 4;
/* Lost probes that are ignored, so that a few unlucky samples do not suppress detection. */
constexpr int TOLERATED_LOST_PROBES = 2;
/* A suppression ends once its guard has held nothing back for this long. */
constexpr usec SUPPRESSION_HOLD_TIME = 10 * SECOND;

bool guards_accept_references(const struct detector *detector) {
    return 2 * detector->peer_counts.silent <= detector->peer_counts.total + 1;
}

usec guards_get_connectivity_time(const struct detector *detector) {
    usec reference_time = detector->references.last_response_time;
    if (reference_time > detector->last_response_time && guards_accept_references(detector))
        return reference_time;
    return detector->last_response_time;
}

enum suppression guards_check_host(const struct detector *detector) {
    if (detector->pause_end_time && detector->now - detector->pause_end_time < MAX_PROBE_RTT)
        return SUPPRESSION_PAUSED;
    if (detector->now - guards_get_connectivity_time(detector) > MAX_PROBE_RTT)
        return SUPPRESSION_NO_CONNECTIVITY;
    if (detector->local_loss_ratio > MAX_LOCAL_LOSS_RATIO)
        return SUPPRESSION_LOCAL_LOSS;
    return SUPPRESSION_NONE;
}

/* Returns INFINITY if `loss` has too few samples. */
static double get_loss_ratio(const struct loss_counter *loss) {
    if (loss->total < MIN_LOCAL_LOSS_SAMPLES)
        return INFINITY;
    return fmax(loss->lost - TOLERATED_LOST_PROBES, 0) / loss->total;
}

/* The estimate rises immediately and falls only by decay, because the minimum of several noisy
 * ratios is biased low. */
static void estimate_local_loss(struct detector *detector) {
    /* The references are pooled with the zones that have too few samples of their own. */
    struct loss_counter pooled = detector->references.short_term_loss;
    double min_ratio = INFINITY;
    FOR_EACH(zone, detector->zones) {
        const struct loss_counter *loss = &(*zone)->short_term_loss;
        min_ratio = fmin(min_ratio, get_loss_ratio(loss));
        if (loss->total < MIN_LOCAL_LOSS_SAMPLES)
            loss_counter_add(&pooled, loss->lost, loss->total);
    }
    min_ratio = fmin(min_ratio, get_loss_ratio(&pooled));
    if (!isinf(min_ratio))
        detector->local_loss_ratio = fmax(min_ratio, detector->local_loss_ratio);
}

static void set_suppression(struct detector *detector, enum suppression guard,
                            const char *evidence) {
    detector->suppression = guard;
    detector->hooks.suppression_changed(detector->hooks.context, evidence);
}

void guards_update(struct detector *detector) {
    estimate_local_loss(detector);
    if (detector->local_loss_ratio > MAX_LOCAL_LOSS_RATIO)
        detector->last_local_fault_time = detector->now;
    if (detector->suppression == SUPPRESSION_NONE ||
        detector->now - detector->suppression_time < SUPPRESSION_HOLD_TIME)
        return;
    AUTO_FREE char *evidence = format_string("no guard has held back a node or zone for %s",
                                             duration_to_string(SUPPRESSION_HOLD_TIME).text);
    set_suppression(detector, SUPPRESSION_NONE, evidence);
}

static unsigned count_unhealthy_zones(const struct detector *detector) {
    unsigned count = 0;
    FOR_EACH(zone, detector->zones)
        if ((*zone)->state != ZONE_HEALTHY)
            count++;
    return count;
}

static char *format_suppression(const struct detector *detector, enum suppression guard,
                                const struct peer_zone *zone) {
    switch (guard) {
    case SUPPRESSION_NO_CONNECTIVITY:
        return format_string("%u of %u other %s %s silent and none answers a probe, so this "
                             "host may be disconnected",
                             detector->peer_counts.silent, detector->peer_counts.total,
                             select_plural(detector->peer_counts.total, "node", "nodes"),
                             select_plural(detector->peer_counts.silent, "is", "are"));
    case SUPPRESSION_LOCAL_LOSS:
        return format_string("%.0f%% of the probes to nodes that answer are lost, so this host's "
                             "link may be faulty",
                             100 * detector->local_loss_ratio);
    case SUPPRESSION_PAUSED:
        return format_string("this process was paused or starved of CPU for %.1f s",
                             usec_to_seconds(detector->pause_duration));
    case SUPPRESSION_ZONE_LOSS:
        return format_string("%.0f%% of the probes to the answering nodes in a silent node's zone "
                             "are lost, which may explain its silence",
                             100 * loss_counter_get_ratio(&zone->short_term_loss));
    case SUPPRESSION_SEVERAL_ZONES:
        return format_string("%u zones are unhealthy, so none is shifted",
                             count_unhealthy_zones(detector));
    case SUPPRESSION_OWN_ZONE:
        if (zone == detector->own_zone)
            return format_string(
                "zone %s, with %u other %s, is unhealthy, but it is this host's zone", zone->name,
                zone->peers.count, select_plural(zone->peers.count, "node", "nodes"));
        return format_string("zone %s, with %u %s, is unhealthy, but this host's zone is silent "
                             "or loses probes too",
                             zone->name, zone->peers.count,
                             select_plural(zone->peers.count, "node", "nodes"));
    case SUPPRESSION_NONE:
    case SUPPRESSION_COUNT:
        break;
    }
    unreachable();
}

void guards_report_suppression(struct detector *detector, enum suppression guard,
                               const struct peer_zone *zone) {
    assert(guard != SUPPRESSION_NONE && guard != SUPPRESSION_COUNT);
    if (guard == SUPPRESSION_NO_CONNECTIVITY || guard == SUPPRESSION_PAUSED)
        detector->last_local_fault_time = detector->now;
    if (guard == detector->suppression)
        detector->suppression_time = detector->now;
    /* Another guard takes over shortly before the current one ends, which leaves no gap. */
    bool is_held = detector->suppression != SUPPRESSION_NONE &&
                   detector->now - detector->suppression_time < SUPPRESSION_HOLD_TIME / 2;
    if (is_held)
        return;
    detector->suppression_time = detector->now;
    AUTO_FREE char *evidence = format_suppression(detector, guard, zone);
    set_suppression(detector, guard, evidence);
}
