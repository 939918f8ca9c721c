#include "support.h"

#include "agent/sync_state.h"

constexpr usec PERIOD = 30 * SECOND;

static enum sync_decision begin_sync(struct sync_state *sync, usec now, usec earliest_start,
                                     bool is_urgent) {
    return sync_state_begin(sync, (struct sync_conditions){.is_source_ready = true,
                                                           .is_urgent = is_urgent,
                                                           .now = now,
                                                           .earliest_start = earliest_start});
}

static struct sync_state make_serving_state() {
    struct sync_state sync = {};
    assert_int_equal(begin_sync(&sync, 1, 0, false), SYNC_RUN);
    sync_state_record_success(&sync);
    return sync;
}

static void the_first_sync_waits_for_the_source_and_stays_healthy(void **state) {
    struct sync_state sync = {};
    assert_true(sync_state_request(&sync, 1));
    assert_int_equal(sync_state_begin(&sync, (struct sync_conditions){.is_urgent = true, .now = 1}),
                     SYNC_WAIT);
    assert_true(sync_state_request(&sync, 2));
    assert_true(sync_state_is_keeping_up(&sync, PERIOD, HOUR));
    assert_false(sync_state_has_committed(&sync));
}

static void requests_merge_until_the_sync_begins(void **state) {
    struct sync_state sync = make_serving_state();
    assert_true(sync_state_request(&sync, 10));
    assert_false(sync_state_request(&sync, 20));
    assert_int_equal(sync.waiting_since, 10);
    assert_int_equal(begin_sync(&sync, 30, 30, false), SYNC_RUN);
    sync_state_record_success(&sync);
    assert_true(sync_state_request(&sync, 40));
    assert_int_equal(sync.waiting_since, 40);
}

static void an_urgent_change_ends_a_deferral(void **state) {
    struct sync_state sync = make_serving_state();
    sync_state_request(&sync, 10);
    assert_int_equal(begin_sync(&sync, 10, SECOND, false), SYNC_DEFER);
    assert_int_equal(sync.request, SYNC_DEFERRED);
    assert_true(sync_state_request(&sync, 20));
    assert_int_equal(begin_sync(&sync, 20, SECOND, true), SYNC_RUN);
    assert_int_equal(sync.waiting_since, 10);
}

static void failures_back_off_and_turn_unhealthy(void **state) {
    struct sync_state sync = make_serving_state();
    usec now = SECOND, delay = 0;
    sync_state_request(&sync, now);
    for (int attempt = 0; attempt < 10; attempt++) {
        assert_int_equal(begin_sync(&sync, now, NEVER, attempt == 0), SYNC_RUN);
        delay = sync_state_record_failure(&sync, PERIOD, now);
        assert_false(sync_state_request(&sync, now));
        now += delay;
    }
    assert_in_range(delay, PERIOD / 2, PERIOD);
    assert_int_equal(sync.phase, SYNC_FAILING);
    assert_true(sync_state_is_keeping_up(&sync, PERIOD, SECOND + 2 * PERIOD));
    assert_false(sync_state_is_keeping_up(&sync, PERIOD, SECOND + 2 * PERIOD + 1));

    begin_sync(&sync, now, 0, false);
    sync_state_record_success(&sync);
    assert_true(sync_state_is_keeping_up(&sync, PERIOD, now));
}

static void a_failed_first_commit_is_not_a_commit(void **state) {
    struct sync_state sync = {};
    begin_sync(&sync, 1, 0, false);
    sync_state_record_failure(&sync, PERIOD, 1);
    assert_false(sync_state_has_committed(&sync));
    assert_false(sync_state_request(&sync, 2));
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_sync_waits_for_the_source_and_stays_healthy),
        cmocka_unit_test(requests_merge_until_the_sync_begins),
        cmocka_unit_test(an_urgent_change_ends_a_deferral),
        cmocka_unit_test(failures_back_off_and_turn_unhealthy),
        cmocka_unit_test(a_failed_first_commit_is_not_a_commit),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
