/* A statistical test of whether random packet loss explains the probe timeouts of a peer.
 *
 * While the test runs, control probes go to peers that have just answered, in the same zone where
 * possible. They measure the loss at the same time, so the test holds for loss of any rate and
 * onset, and dead nodes do not count as loss. */
#pragma once

#include "health/detector_state.h"

/* Adds a timeout of a probe that was sent at `send_time`. The first one starts the test. */
void loss_test_record_timeout(const struct detector *detector, struct peer *peer, usec send_time);
void loss_test_restart(struct peer *peer);
/* Sets `confirm_time` once packet loss is ruled out, and restarts a test that is inconclusive. */
void loss_test_evaluate(const struct detector *detector, struct peer *peer);
/* Whether the test is confirmed or likely to be. Slow steps start then. */
bool loss_test_is_failing(const struct peer *peer);
