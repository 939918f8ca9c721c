#include "health/peer_evidence.h"

#include "health/loss_test.h"
#include "health/outage.h"

/* For a peer with established connections. One suffices without any. */
constexpr int MIN_UNANSWERED_CONNECTS = 2;
/* The first evidence restarts a loss test that was confirmed longer ago than this. */
constexpr usec MAX_CONFIRMATION_AGE = 500 * MILLISECOND;

/* Counted from the newest evidence of that kind. */
static const usec lifetimes[EVIDENCE_KIND_COUNT] = {
    [EVIDENCE_UNANSWERED_CONNECT] = 10 * SECOND,
    [EVIDENCE_UNACKNOWLEDGED_DATA] = 5 * SECOND,
    [EVIDENCE_MISSING_ROUTE] = 3 * SECOND,
    [EVIDENCE_UNREADY] = NEVER,
};

void peer_evidence_record(struct peer *peer, enum evidence_kind kind, usec time) {
    assert(kind < EVIDENCE_KIND_COUNT);
    if (peer->state != PEER_REACHABLE)
        return;
    if (kind == EVIDENCE_UNANSWERED_CONNECT)
        peer->zone->connection_failures++;
    if (time <= peer->last_answer_time)
        return;
    /* Otherwise the confirmation could expire during the inspection that this evidence causes. */
    usec confirm_time = peer->loss_test.confirm_time;
    if (kind != EVIDENCE_UNACKNOWLEDGED_DATA && !peer->last_evidence_time && confirm_time &&
        time - confirm_time > MAX_CONFIRMATION_AGE)
        loss_test_restart(peer);
    failure_streak_add(&peer->evidence[kind], time);
    if (time > peer->last_evidence_time)
        peer->last_evidence_time = time;
}

void peer_evidence_expire(struct peer *peer, usec now) {
    bool has_evidence = false;
    for (size_t kind = 0; kind < EVIDENCE_KIND_COUNT; kind++) {
        struct failure_streak *streak = &peer->evidence[kind];
        if (now - streak->last_time > lifetimes[kind])
            streak->count = 0;
        if (streak->count > 0)
            has_evidence = true;
    }
    if (!has_evidence)
        peer->last_evidence_time = 0;
}

/* An unreachable zone gets no connections, so its state substitutes for unanswered ones. */
static bool is_in_unreachable_zone(const struct peer *peer) {
    return peer->zone->state == ZONE_UNREACHABLE && (peer->has_endpoints || peer->is_in_use);
}

bool peer_evidence_exists(const struct peer *peer) {
    return peer->last_evidence_time || is_in_unreachable_zone(peer);
}

enum peer_sign peer_evidence_get_sign(const struct detector *detector, const struct peer *peer) {
    bool has_no_connections = peer_is_inspected_since(peer, 0) && !peer->inspection.has_connections;
    const struct failure_streak *connects = &peer->evidence[EVIDENCE_UNANSWERED_CONNECT];
    unsigned min_connect_count = has_no_connections ? 1 : MIN_UNANSWERED_CONNECTS;
    /* Until a connect is MAX_PROBE_RTT old, the cause may be latency. */
    if (connects->count >= min_connect_count &&
        detector->now - connects->first_time >= MAX_PROBE_RTT)
        return SIGN_UNANSWERED_CONNECTS;
    if (peer->evidence[EVIDENCE_UNACKNOWLEDGED_DATA].count > 0)
        return SIGN_UNACKNOWLEDGED_DATA;
    if (peer->evidence[EVIDENCE_MISSING_ROUTE].count > 0)
        return SIGN_MISSING_ROUTE;
    if (peer->evidence[EVIDENCE_UNREADY].count > 0)
        return SIGN_UNREADY;
    if (is_in_unreachable_zone(peer))
        return SIGN_UNREACHABLE_ZONE;
    if (has_no_connections && peer->inspection.has_unanswered_endpoint_probe &&
        outage_is_confirmed(detector))
        return SIGN_UNANSWERED_ENDPOINT_PROBE;
    return SIGN_NONE;
}

static char *format_count(unsigned count, const char *noun) {
    return format_string("%u %s%s", count, noun, select_plural(count, "", "s"));
}

static double get_evidence_age(const struct detector *detector, const struct peer *peer,
                               enum evidence_kind kind) {
    return usec_to_seconds(detector->now - peer->evidence[kind].first_time);
}

char *peer_evidence_format(const struct detector *detector, const struct peer *peer,
                           enum peer_sign sign) {
    AUTO_FREE char *probes = format_count(peer->timeouts.count, "probe");
    AUTO_FREE char *connects =
        format_count(peer->evidence[EVIDENCE_UNANSWERED_CONNECT].count, "connection attempt");
    const char *control = detector->now - detector->last_response_time < MAX_PROBE_RTT
                              ? "other nodes"
                              : "the API server or the gateway";
    AUTO_FREE char *outcome = format_string("went unanswered while %s answered", control);
    switch (sign) {
    case SIGN_UNANSWERED_CONNECTS:
        return format_string("%s and %s %s", probes, connects, outcome);
    case SIGN_UNACKNOWLEDGED_DATA:
        return format_string("%s %s, and established connections have had unacknowledged data for "
                             "at least %.1f s",
                             probes, outcome,
                             get_evidence_age(detector, peer, EVIDENCE_UNACKNOWLEDGED_DATA));
    case SIGN_MISSING_ROUTE:
        return format_string("%s %s, and its route has been missing for %.1f s", probes, outcome,
                             get_evidence_age(detector, peer, EVIDENCE_MISSING_ROUTE));
    case SIGN_UNREADY:
        return format_string("%s %s, and its Node or all its endpoints are unready or deleted",
                             probes, outcome);
    case SIGN_UNREACHABLE_ZONE:
        return format_string("%s %s, and its zone is unreachable", probes, outcome);
    case SIGN_UNANSWERED_ENDPOINT_PROBE:
        return format_string("%s and a probe of its endpoints %s, during an outage of at least %d "
                             "other nodes",
                             probes, outcome, OUTAGE_PEER_COUNT);
    case SIGN_NONE:
        break;
    }
    unreachable();
}
