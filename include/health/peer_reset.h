/* Decides when the connections to an unreachable peer are reset. A second loss test and another
 * inspection precede the reset. */
#pragma once

#include "health/detector_state.h"

/* The earliest time at which `is_reset_due` can become true, or NEVER. */
usec peer_reset_get_time(const struct detector *detector, const struct peer *peer);
/* Whether that time is so near that the loss test must run. */
bool peer_reset_is_near(const struct detector *detector, const struct peer *peer);
/* Call while the reset is near. Sets `is_reset_due` and calls the reset_due hook once all
 * conditions hold. `is_inspected` is the result of peer_inspection_is_valid(). */
void peer_reset_evaluate(struct detector *detector, struct peer *peer, bool is_inspected);
