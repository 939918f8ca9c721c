#include "health/loss_test.h"

#include "health/guards.h"
#include "health/outage.h"

#include <math.h>

struct test_limits {
    double max_probability;  /* that random loss causes the timeouts */
    unsigned min_lost_count; /* probes that reached MAX_PROBE_RTT, which rules out latency */
};

constexpr struct test_limits STRICT_LIMITS = {.max_probability = 1e-9, .min_lost_count = 2};
/* For a peer that is likely to be unreachable before the test begins. */
constexpr struct test_limits RELAXED_LIMITS = {.max_probability = 1e-4, .min_lost_count = 1};
/* A test restarts this long after it could first have been confirmed, which discards old loss. */
constexpr usec MAX_EXTRA_DURATION = 2 * SECOND;
/* Assumed answers, so that one loss in a zone with few samples is not a loss ratio of 100%. */
constexpr int PRIOR_SAMPLE_COUNT = 10;
/* For loss_test_is_failing(). Other evidence replaces one of the timeouts. */
constexpr int MIN_FAILING_TIMEOUTS = 3;
constexpr double MAX_FAILING_PROBABILITY = 1e-3;

void loss_test_restart(struct peer *peer) {
    peer->loss_test = (struct loss_test){};
}

void loss_test_record_timeout(const struct detector *detector, struct peer *peer, usec send_time) {
    struct loss_test *test = &peer->loss_test;
    if (test->timeouts.count == 0) {
        test->zone_baseline = peer->zone->controls;
        test->cluster_baseline = detector->controls;
        test->reference_baseline = detector->references.controls;
    }
    failure_streak_add(&test->timeouts, send_time);
    /* Overlapping probes count once, so that failure_threshold also implies a minimum duration. */
    usec min_interval = detector->settings.timeout - DETECTOR_TICK / 2;
    struct failure_streak *serial = &test->serial_timeouts;
    if (serial->count == 0 || send_time - serial->last_time >= min_interval)
        failure_streak_add(serial, send_time);
}

static struct control_counts subtract_counts(struct control_counts a, struct control_counts b) {
    return (struct control_counts){.answered = a.answered - b.answered, .lost = a.lost - b.lost};
}

/* The controls in the zone of `peer` if it answers; else in the other zones; else the references.
 */
static struct control_counts get_controls(const struct detector *detector,
                                          const struct peer *peer) {
    const struct loss_test *test = &peer->loss_test;
    struct control_counts zone = subtract_counts(peer->zone->controls, test->zone_baseline);
    if (detector->now - peer->zone->last_response_time < MAX_PROBE_RTT)
        return zone;
    if (detector->now - detector->last_response_time < MAX_PROBE_RTT)
        return subtract_counts(subtract_counts(detector->controls, test->cluster_baseline), zone);
    if (guards_accept_references(detector))
        return subtract_counts(detector->references.controls, test->reference_baseline);
    return (struct control_counts){};
}

/* The probability of the timeouts at the zone's loss ratio of the last few seconds. */
static double get_historical_probability(const struct peer *peer) {
    const struct loss_counter *loss = &peer->zone->loss;
    return pow(loss->lost / (loss->total + PRIOR_SAMPLE_COUNT), peer->loss_test.timeouts.count);
}

/* The posterior predictive probability of `count` losses in a row, given the controls and a uniform
 * prior for the loss ratio (Laplace's rule of succession). */
static double get_posterior_probability(struct control_counts controls, unsigned count) {
    double lost = controls.lost + 1.0;
    double total = lost + controls.answered + 1.0;
    double probability = 1;
    for (unsigned i = 0; i < count; i++)
        probability *= (lost + i) / (total + i);
    return probability;
}

static bool is_loss_ruled_out(const struct detector *detector, const struct peer *peer) {
    const struct loss_test *test = &peer->loss_test;
    bool is_expected = peer->state == PEER_UNREACHABLE || peer->zone->state == ZONE_UNREACHABLE ||
                       outage_is_confirmed(detector);
    struct test_limits limits = is_expected ? RELAXED_LIMITS : STRICT_LIMITS;
    if (test->serial_timeouts.count < detector->settings.failure_threshold ||
        test->lost_count < limits.min_lost_count)
        return false;
    struct control_counts controls = get_controls(detector, peer);
    return get_posterior_probability(controls, test->timeouts.count) <= limits.max_probability &&
           get_historical_probability(peer) <= limits.max_probability;
}

void loss_test_evaluate(const struct detector *detector, struct peer *peer) {
    struct loss_test *test = &peer->loss_test;
    if (test->timeouts.count == 0 || test->confirm_time)
        return;
    if (is_loss_ruled_out(detector, peer)) {
        test->confirm_time = detector->now;
        return;
    }
    const struct probe_settings *settings = &detector->settings;
    usec min_duration = settings->failure_threshold * (settings->timeout + DETECTOR_TICK);
    if (detector->now - test->timeouts.first_time >
        min_duration + MAX_PROBE_RTT + MAX_EXTRA_DURATION)
        loss_test_restart(peer);
}

bool loss_test_is_failing(const struct peer *peer) {
    const struct loss_test *test = &peer->loss_test;
    unsigned min_count = peer->last_evidence_time ? MIN_FAILING_TIMEOUTS - 1 : MIN_FAILING_TIMEOUTS;
    return test->confirm_time || (test->timeouts.count >= min_count &&
                                  get_historical_probability(peer) <= MAX_FAILING_PROBABILITY);
}
