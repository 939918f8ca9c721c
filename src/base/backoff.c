#include "base/backoff.h"

#include <assert.h>
#include <sys/param.h>

usec backoff_advance(struct backoff *backoff, const struct backoff_policy *policy, usec now) {
    assert(policy->initial_delay > 0);
    bool is_stale = policy->reset_after && now - backoff->last_failure > policy->reset_after;
    if (!backoff_has_failed(backoff) || is_stale)
        backoff->next_delay = policy->initial_delay;
    usec delay = MIN(backoff->next_delay, policy->max_delay);
    *backoff = (struct backoff){.next_delay = 2 * delay, .last_failure = now};
    return delay + get_random_below(delay * policy->jitter_percent / 100);
}

usec backoff_next(struct backoff *backoff, usec max_delay, usec now) {
    const struct backoff_policy policy = {.initial_delay = 800 * MILLISECOND,
                                          .max_delay = max_delay,
                                          .jitter_percent = 100,
                                          .reset_after = 2 * MINUTE};
    return backoff_advance(backoff, &policy, now);
}
