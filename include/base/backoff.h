/* Exponential back-off with jitter. */
#pragma once

#include "base/clock.h"

struct backoff_policy {
    usec initial_delay, max_delay; /* before jitter */
    unsigned jitter_percent;       /* adds a random time of up to this share of the delay */
    usec reset_after;              /* without a failure for this long it restarts; 0 for never */
};

/* All zero until the first failure. Assign `(struct backoff){}` to reset it. */
struct backoff {
    usec next_delay, last_failure;
};

/* Records a failure at `now`, and returns the delay before the next attempt. */
usec backoff_advance(struct backoff *backoff, const struct backoff_policy *policy, usec now);
/* backoff_advance() with client-go's policy for reflectors: an initial delay of 0.8 s, 100% jitter,
 * and a reset after 2 minutes. */
usec backoff_next(struct backoff *backoff, usec max_delay, usec now);

static inline bool backoff_has_failed(const struct backoff *backoff) {
    return backoff->next_delay > 0;
}
