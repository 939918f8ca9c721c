/* The hold-down timer and the decaying counters, without the detector. */
#include "support.h"

#include "health/decay.h"
#include "health/hold_down.h"

constexpr usec BASE_PERIOD = 10 * SECOND;

static unsigned short random_state[3] = {1, 2, 3};

static void the_timer_expires_only_after_a_whole_healthy_period(void **state) {
    struct hold_down hold_down = {};
    hold_down_begin_exclusion(&hold_down, SECOND);
    assert_false(hold_down_has_expired(&hold_down, HOUR));

    hold_down_start_timer(&hold_down, MINUTE, BASE_PERIOD, random_state);
    hold_down_start_timer(&hold_down, MINUTE + 9 * SECOND, BASE_PERIOD, random_state);
    assert_false(hold_down_has_expired(&hold_down, MINUTE + BASE_PERIOD - 1));
    assert_true(hold_down_has_expired(&hold_down, MINUTE + BASE_PERIOD * 3 / 2));

    hold_down_stop_timer(&hold_down);
    assert_false(hold_down_has_expired(&hold_down, HOUR));
}

static void the_flap_count_resets_after_15_minutes(void **state) {
    struct hold_down hold_down = {};
    hold_down_begin_exclusion(&hold_down, SECOND);
    assert_int_equal(hold_down.flap_count, 0);

    hold_down_end_exclusion(&hold_down, MINUTE);
    hold_down_begin_exclusion(&hold_down, 16 * MINUTE - 1);
    assert_int_equal(hold_down.flap_count, 1);

    hold_down_end_exclusion(&hold_down, 20 * MINUTE);
    hold_down_begin_exclusion(&hold_down, 35 * MINUTE);
    assert_int_equal(hold_down.flap_count, 0);
}

static void decay_reduces_the_weight_of_old_samples(void **state) {
    struct loss_counter counter = {};
    assert_float_equal(loss_counter_get_ratio(&counter), 0, 0);
    loss_counter_add(&counter, 10, 10);
    loss_counter_decay(&counter, decay_get_factor(4 * SECOND, 4 * SECOND));
    assert_float_equal(counter.total, 3.679, 0.001);
    loss_counter_add(&counter, 0, 10);
    assert_float_equal(loss_counter_get_ratio(&counter), 0.269, 0.001);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_timer_expires_only_after_a_whole_healthy_period),
        cmocka_unit_test(the_flap_count_resets_after_15_minutes),
        cmocka_unit_test(decay_reduces_the_weight_of_old_samples),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
