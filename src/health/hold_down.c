#include "health/hold_down.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

constexpr usec MAX_HOLD_DOWN_PERIOD = 5 * MINUTE;
constexpr usec FLAP_WINDOW = 15 * MINUTE;

void hold_down_begin_exclusion(struct hold_down *hold_down, usec now) {
    bool is_flap = hold_down->restore_time && now - hold_down->restore_time < FLAP_WINDOW;
    *hold_down = (struct hold_down){
        .flap_count = is_flap ? hold_down->flap_count + 1 : 0,
        .exclusion_time = now,
    };
}

void hold_down_end_exclusion(struct hold_down *hold_down, usec now) {
    assert(now >= hold_down->exclusion_time);
    hold_down->restore_time = now;
}

void hold_down_start_timer(struct hold_down *hold_down, usec now, usec base_period,
                           unsigned short random_state[static 3]) {
    if (hold_down_is_timer_running(hold_down))
        return;
    double period = fmin((double)base_period * exp2(hold_down->flap_count), MAX_HOLD_DOWN_PERIOD);
    double jitter_factor = 1 + erand48(random_state) / 2;
    hold_down->expiry_time = now + (usec)(period * jitter_factor);
}

void hold_down_stop_timer(struct hold_down *hold_down) {
    hold_down->expiry_time = 0;
}

bool hold_down_is_timer_running(const struct hold_down *hold_down) {
    return hold_down->expiry_time != 0;
}

bool hold_down_has_expired(const struct hold_down *hold_down, usec now) {
    return hold_down_is_timer_running(hold_down) && now >= hold_down->expiry_time;
}
