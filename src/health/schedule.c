/* All rates are in probes per second. */
#include "health/schedule.h"

#include "health/guards.h"
#include "health/outage.h"
#include "health/peer_evidence.h"
#include "health/peer_reset.h"
#include "health/probe_results.h"
#include "health/probe_sampling.h"

#include <math.h>

/* Replaces PROBE_BUDGET outside an outage, together with the rate for peers in use. */
constexpr double NORMAL_BUDGET = 480.0;
/* The total for the peers that are in use and gave no traffic answer within the period. */
constexpr double POLLED_USED_PEER_RATE = 20.0;
constexpr double UNPOLLED_USED_PEER_RATE = 750.0;
/* For detector_request_probe(). Requests come in batches, so a second's tokens accumulate. */
constexpr double REQUEST_RATE = 150.0;
constexpr usec REQUEST_LIFETIME = SECOND;
/* The total for the peers that are known not to answer probes. */
constexpr double RETRY_RATE = 20.0;
/* Limits the burst after a late tick. */
constexpr usec MAX_REFILL_INTERVAL = 2 * DETECTOR_TICK;
/* The most urgent loss tests get several probes in each tick, the others one in each timeout. */
constexpr unsigned MAX_DENSE_TESTS = 8;
constexpr unsigned DENSE_PROBES_PER_TICK = 2;
/* The loss test of a peer that nobody uses is abandoned after this time. */
constexpr usec IDLE_TEST_DURATION = 2 * SECOND;

/* Of targeted probes, in ascending order. */
enum probe_priority {
    PRIORITY_NOT_DUE,
    PRIORITY_RETRY,
    PRIORITY_PENDING_LOSS, /* an answer would show that lost probes were not an outage */
    PRIORITY_RECOVERING,
    PRIORITY_IDLE_RESET,
    PRIORITY_FIRST_PROBE,
    PRIORITY_RESET,
    PRIORITY_IDLE_TEST,
    PRIORITY_IDLE_SWEEP,
    PRIORITY_IN_USE,
    PRIORITY_REQUESTED,
    PRIORITY_USED_TEST,
    PRIORITY_USED_SWEEP,
    PRIORITY_EVIDENCE_TEST,
};

struct candidate {
    struct peer *peer;
    enum probe_priority priority;
};

typedef VECTOR(struct candidate) candidate_vector;

static bool has_elapsed(const struct detector *detector, usec start_time, usec interval) {
    /* Rounds the deadline to the nearest tick. */
    return detector->now - start_time + DETECTOR_TICK / 2 >= interval;
}

/* Returns PRIORITY_NOT_DUE unless `peer` needs the probes of a loss test. */
static enum probe_priority get_test_priority(const struct detector *detector,
                                             const struct peer *peer) {
    if (peer->state == PEER_UNREACHABLE && peer_reset_is_near(detector, peer))
        return peer->inspection.has_connections || peer->is_in_use ? PRIORITY_RESET
                                                                   : PRIORITY_IDLE_RESET;
    /* A mark needs recent connectivity, and in a small cluster only a test's controls show that. */
    bool needs_connectivity =
        peer->last_evidence_time &&
        has_elapsed(detector, guards_get_connectivity_time(detector), MAX_PROBE_RTT / 2);
    if (!peer_is_suspect(peer) || (peer->loss_test.confirm_time && !needs_connectivity))
        return PRIORITY_NOT_DUE;
    if (peer->last_evidence_time)
        return PRIORITY_EVIDENCE_TEST;
    if (peer->is_in_use)
        return PRIORITY_USED_TEST;
    if (!peer->has_endpoints)
        return PRIORITY_NOT_DUE;
    bool is_needed = peer_evidence_exists(peer) || outage_is_confirmed(detector) ||
                     !has_elapsed(detector, peer->timeouts.first_time, IDLE_TEST_DURATION);
    return is_needed ? PRIORITY_IDLE_TEST : PRIORITY_NOT_DUE;
}

static enum probe_priority get_retry_priority(const struct detector *detector,
                                              const struct peer *peer) {
    usec period = detector->settings.period;
    /* After one node of an unreachable zone has answered, the others are likely to answer too. */
    bool is_zone_recovering =
        peer->zone == detector->shifted_zone && peer->zone->state != ZONE_UNREACHABLE;
    bool is_recovering = hold_down_is_timer_running(&peer->hold_down) || is_zone_recovering;
    if (peer->state == PEER_UNREACHABLE && is_recovering)
        return has_elapsed(detector, peer->last_probe_time, period) ? PRIORITY_RECOVERING
                                                                    : PRIORITY_NOT_DUE;
    if (peer->state == PEER_REACHABLE && peer->timeouts.count < LOSS_STREAK_LIMIT / 2)
        return has_elapsed(detector, peer->last_probe_time, MAX_PROBE_RTT) ? PRIORITY_PENDING_LOSS
                                                                           : PRIORITY_NOT_DUE;
    return has_elapsed(detector, peer->last_probe_time, period) ? PRIORITY_RETRY : PRIORITY_NOT_DUE;
}

/* For a PEER_REACHABLE peer whose probes have not failed. */
static enum probe_priority get_healthy_priority(const struct detector *detector,
                                                const struct peer *peer) {
    usec period = detector->settings.period;
    bool is_unverified =
        peer->is_in_use && has_elapsed(detector, peer->last_traffic_answer_time, period);
    usec check_time = peer->last_probe_time > peer->last_answer_time ? peer->last_probe_time
                                                                     : peer->last_answer_time;
    if (check_time < detector->sweep_start_time - detector->settings.timeout &&
        outage_is_sweeping(detector)) {
        if (peer->is_in_use)
            return PRIORITY_USED_SWEEP;
        if (peer->has_endpoints)
            return PRIORITY_IDLE_SWEEP;
    }
    if (peer->probe_requests.count > 0 &&
        !has_elapsed(detector, peer->probe_requests.last_time, REQUEST_LIFETIME) &&
        has_elapsed(detector, check_time, detector->settings.timeout))
        return PRIORITY_REQUESTED;
    if (is_unverified && has_elapsed(detector, check_time, period))
        return PRIORITY_IN_USE;
    return PRIORITY_NOT_DUE;
}

/* Adds `candidate` to the sorted vector `oldest`, which keeps the `limit` least recently probed. */
static void keep_oldest(candidate_vector *oldest, struct candidate candidate, double limit) {
    PUSH(*oldest, candidate);
    size_t index = oldest->count - 1;
    for (; index > 0; index--) {
        if (oldest->items[index - 1].peer->last_probe_time <= candidate.peer->last_probe_time)
            break;
        oldest->items[index] = oldest->items[index - 1];
    }
    oldest->items[index] = candidate;
    if (oldest->count > limit)
        oldest->count--;
}

static void collect_candidates(struct detector *detector, candidate_vector *tests,
                               candidate_vector *others) {
    /* Thousands of peers may be due for these few probes, too many to sort in each tick. */
    candidate_vector used = {}, retried = {};
    FOR_EACH(zone, detector->zones) {
        FOR_EACH(entry, (*zone)->peers) {
            struct peer *peer = *entry;
            enum probe_priority priority = get_test_priority(detector, peer);
            if (priority != PRIORITY_NOT_DUE) {
                PUSH(*tests, (struct candidate){.peer = peer, .priority = priority});
                continue;
            }
            if (!peer->last_probe_time && (peer->has_endpoints || peer->is_in_use))
                priority = PRIORITY_FIRST_PROBE;
            else if (peer->state == PEER_REACHABLE && peer->timeouts.count == 0)
                priority = get_healthy_priority(detector, peer);
            else if (peer->last_probe_time || peer->state == PEER_UNREACHABLE)
                priority = get_retry_priority(detector, peer);
            struct candidate candidate = {.peer = peer, .priority = priority};
            if (priority == PRIORITY_IN_USE)
                keep_oldest(&used, candidate, detector->used_tokens);
            else if (priority == PRIORITY_RETRY)
                keep_oldest(&retried, candidate, detector->retry_tokens);
            else if (priority != PRIORITY_NOT_DUE)
                PUSH(*others, candidate);
        }
    }
    FOR_EACH(candidate, used)
        PUSH(*others, *candidate);
    FOR_EACH(candidate, retried)
        PUSH(*others, *candidate);
    RELEASE(used);
    RELEASE(retried);
}

/* Orders the candidates of one priority. */
static unsigned get_urgency(const struct candidate *candidate) {
    const struct peer *peer = candidate->peer;
    /* A dead peer is in every batch of requests, and a busy one only in some. */
    if (candidate->priority == PRIORITY_REQUESTED)
        return peer->probe_requests.count;
    /* Advanced tests go first, so that they end in time when there are more tests than tokens. */
    return peer->loss_test.confirm_time ? 0 : peer->loss_test.timeouts.count;
}

/* Highest priority first, then most urgent, then least recently probed. */
static int compare_candidates(const void *a, const void *b) {
    const struct candidate *left = a, *right = b;
    int order = COMPARE(right->priority, left->priority);
    if (order == 0)
        order = COMPARE(get_urgency(right), get_urgency(left));
    return order ? order : COMPARE(left->peer->last_probe_time, right->peer->last_probe_time);
}

/* Sets `needs_controls` of each zone. A peer that answers its first probe in time needs none. */
static void request_controls(struct detector *detector, const candidate_vector *tests) {
    FOR_EACH(zone, detector->zones)
        (*zone)->needs_controls = false;
    FOR_EACH(test, *tests)
        if (test->peer->last_probe_time > test->peer->last_answer_time)
            test->peer->zone->needs_controls = true;
}

/* Sends the probes of the most urgent tests, and adds the other tests that are due to `others`. */
static void send_dense_probes(struct detector *detector, candidate_vector *tests,
                              candidate_vector *others) {
    SORT(*tests, compare_candidates);
    /* In a confirmed outage one probe in each timeout suffices, which leaves tokens for the rest.
     */
    bool is_crowded = tests->count > MAX_DENSE_TESTS && outage_is_confirmed(detector);
    unsigned dense_limit = is_crowded ? 0 : MAX_DENSE_TESTS;
    unsigned dense_count = 0;
    FOR_EACH(test, *tests) {
        struct peer *peer = test->peer;
        if (dense_count < dense_limit && peer->state == PEER_REACHABLE) {
            dense_count++;
            for (unsigned i = 0; i < DENSE_PROBES_PER_TICK; i++)
                probe_results_send(detector, peer, PROBE_TARGETED);
            continue;
        }
        bool is_urgent = test->priority != PRIORITY_IDLE_RESET;
        usec interval = is_urgent ? detector->settings.timeout : MAX_PROBE_RTT;
        /* The test has enough timeouts, and waits for the first probe to reach MAX_PROBE_RTT. */
        bool is_waiting =
            peer->loss_test.lost_count == 0 &&
            peer->loss_test.serial_timeouts.count >= detector->settings.failure_threshold;
        if (!is_waiting && has_elapsed(detector, peer->last_probe_time, interval))
            PUSH(*others, *test);
    }
}

/* Returns the token bucket that limits `priority` in addition to the budget, or NULL. */
static double *find_token_bucket(struct detector *detector, enum probe_priority priority) {
    switch (priority) {
    case PRIORITY_RETRY:
        return &detector->retry_tokens;
    case PRIORITY_IN_USE:
        return &detector->used_tokens;
    case PRIORITY_REQUESTED:
        return &detector->request_tokens;
    default:
        return nullptr;
    }
}

static void send_candidate_probes(struct detector *detector, candidate_vector *candidates) {
    SORT(*candidates, compare_candidates);
    FOR_EACH(candidate, *candidates) {
        if (detector->probe_tokens < 1)
            break;
        double *tokens = find_token_bucket(detector, candidate->priority);
        if (candidate->peer->last_probe_time == detector->now || (tokens && *tokens < 1))
            continue;
        if (tokens)
            (*tokens)--;
        probe_results_send(detector, candidate->peer,
                           candidate->priority == PRIORITY_IN_USE ? PROBE_BACKGROUND
                                                                  : PROBE_TARGETED);
    }
}

static void refill_tokens(struct detector *detector, double seconds) {
    bool is_outage = outage_is_sweeping(detector) || outage_is_confirmed(detector);
    bool is_host_healthy = guards_check_host(detector) == SUPPRESSION_NONE;
    double used_rate =
        detector->are_connections_polled ? POLLED_USED_PEER_RATE : UNPOLLED_USED_PEER_RATE;
    double budget = is_outage && is_host_healthy ? PROBE_BUDGET : NORMAL_BUDGET + used_rate;
    /* Only a fraction of a token carries over from the last tick. */
    detector->probe_tokens = fmod(detector->probe_tokens, 1) + budget * seconds;
    detector->used_tokens = fmod(detector->used_tokens, 1) + used_rate * seconds;
    detector->retry_tokens = fmod(detector->retry_tokens, 1) + RETRY_RATE * seconds;
    detector->request_tokens =
        fmin(detector->request_tokens + REQUEST_RATE * seconds, REQUEST_RATE);
}

void schedule_send_probes(struct detector *detector, usec elapsed) {
    double seconds = usec_to_seconds(elapsed < MAX_REFILL_INTERVAL ? elapsed : MAX_REFILL_INTERVAL);
    refill_tokens(detector, seconds);
    candidate_vector tests = {}, others = {};
    collect_candidates(detector, &tests, &others);
    request_controls(detector, &tests);
    probe_sampling_send_controls(detector);
    send_dense_probes(detector, &tests, &others);
    /* A sweep may need all tokens. At other times, samples of the zones go first. */
    bool is_sweeping = outage_is_sweeping(detector);
    if (!is_sweeping)
        probe_sampling_send_background(detector, seconds);
    send_candidate_probes(detector, &others);
    if (is_sweeping)
        probe_sampling_send_background(detector, seconds);
    RELEASE(tests);
    RELEASE(others);
}
