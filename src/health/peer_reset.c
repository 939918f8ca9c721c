#include "health/peer_reset.h"

#include "health/guards.h"
#include "health/loss_test.h"

/* The loss test begins this long before the reset. */
constexpr usec TEST_LEAD_TIME = 2500 * MILLISECOND;
/* At the reset, the newest probe that timed out is at most this much older than the timeout. */
constexpr usec MAX_PROBE_AGE = 2 * SECOND;
constexpr double MAX_LOSS_INCREASE = 0.15;

usec peer_reset_get_time(const struct detector *detector, const struct peer *peer) {
    const struct probe_settings *settings = &detector->settings;
    if (peer->state != PEER_UNREACHABLE || peer->is_reset_due || settings->reset_delay == 0)
        return NEVER;
    if (!peer_is_recovering(peer))
        return peer->hold_down.exclusion_time + settings->reset_delay;
    /* It has answered since its mark, so the delay counts from when it would be marked again. */
    if (peer->timeouts.count < settings->failure_threshold)
        return NEVER;
    return peer->timeouts.first_time + MAX_PROBE_RTT + settings->reset_delay;
}

bool peer_reset_is_near(const struct detector *detector, const struct peer *peer) {
    return detector->now >= peer_reset_get_time(detector, peer) - TEST_LEAD_TIME;
}

/* Whether loss has set in, which could hide that `peer` has returned since its test was confirmed.
 */
static bool has_loss_increased(const struct detector *detector, const struct peer *peer) {
    return loss_counter_get_ratio(&detector->recent_control_loss) >
           loss_counter_get_ratio(&peer->zone->loss) + MAX_LOSS_INCREASE;
}

void peer_reset_evaluate(struct detector *detector, struct peer *peer, bool is_inspected) {
    if (peer->loss_test.confirm_time && has_loss_increased(detector, peer))
        loss_test_restart(peer);
    loss_test_evaluate(detector, peer);
    if (detector->now < peer_reset_get_time(detector, peer))
        return;
    enum suppression guard = guards_check_host(detector);
    if (guard != SUPPRESSION_NONE) {
        guards_report_suppression(detector, guard, peer->zone);
        return;
    }
    const struct loss_test *test = &peer->loss_test;
    usec probe_age = detector->now - test->timeouts.last_time - detector->settings.timeout;
    if (!test->confirm_time || probe_age > MAX_PROBE_AGE || !is_inspected)
        return;
    peer->is_reset_due = true;
    AUTO_FREE char *evidence = format_string(
        "it has answered none of %u probes and sent no packet for %.1f s", peer->timeouts.count,
        usec_to_seconds(detector->now - peer->timeouts.first_time));
    detector->hooks.reset_due(detector->hooks.context, peer, evidence);
}
