/* Flap damping. An excluded subject is restored only after it has been healthy for a whole
 * hold-down period. The period doubles with each flap, which is an exclusion that begins within 15
 * minutes after the previous one ended. */
#pragma once

#include "base/clock.h"

/* All zero before the first exclusion. Times are monotonic. */
struct hold_down {
    unsigned flap_count;
    usec exclusion_time; /* start of the current or last exclusion */
    usec expiry_time;    /* expiry of the hold-down timer, or 0 while the subject is unhealthy */
    usec restore_time;   /* end of the previous exclusion, or 0 */
};

void hold_down_begin_exclusion(struct hold_down *hold_down, usec now);
void hold_down_end_exclusion(struct hold_down *hold_down, usec now);

/* Call while the excluded subject is healthy. Does nothing if the timer is running. The period is
 * `base_period` * 2^flap_count, at most 5 minutes, plus up to 50% of jitter, which is drawn from
 * the erand48() state `random_state`. */
void hold_down_start_timer(struct hold_down *hold_down, usec now, usec base_period,
                           unsigned short random_state[static 3]);
/* Call while the excluded subject is unhealthy. */
void hold_down_stop_timer(struct hold_down *hold_down);
bool hold_down_is_timer_running(const struct hold_down *hold_down);
bool hold_down_has_expired(const struct hold_down *hold_down, usec now);
