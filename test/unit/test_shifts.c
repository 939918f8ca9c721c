#include "support.h"

static void put_shift(struct cluster *cluster, const char *name, int day, const char *spec) {
    assert_int_equal(0,
                     put_yaml(cluster, KIND_SHIFT,
                              "{metadata: {name: %s, creationTimestamp: '1970-01-0%dT00:00:00Z'},"
                              "spec: {expiresAt: '1970-01-01T00:01:40Z', %s}}",
                              name, day, spec));
}

static void check_active(const struct cluster *cluster, usec now, const char *expected) {
    AUTO(shifts_release) shift_set set = {};
    AUTO(bytes_release) byte_vector names = {};
    shifts_select_active(cluster, (struct clock_reading){.wall = now}, &(shift_set){}, &set);
    FOR_EACH(active, set)
        append_string(&names, "%s ", active->name);
    assert_string_equal(string_or_default(names.items, ""), expected);
}

static void higher_priority_shifts_override_lower_priority_ones(void **state) {
    struct cluster *cluster = cluster_new("self");
    put_shift(cluster, "practice2", 2, "zone: b, type: Practice");
    put_shift(cluster, "practice1", 3, "zone: a, type: Practice");
    check_active(cluster, 0, "practice2 ");
    put_shift(cluster, "pool", 4, "nodes: [n]");
    check_active(cluster, 0, "pool ");
    put_shift(cluster, "auto1", 5, "zone: a, type: Autoshift");
    put_shift(cluster, "auto2", 6, "zone: b, type: Autoshift");
    put_shift(cluster, "auto3", 6, "nodes: [m], type: Autoshift");
    check_active(cluster, 0, "pool auto1 auto3 ");
    put_shift(cluster, "manual1", 7, "zone: b");
    put_shift(cluster, "manual2", 8, "zone: c");
    check_active(cluster, 100 * SECOND - 1, "pool manual1 manual2 ");
    check_active(cluster, 100 * SECOND, "");
    cluster_free(cluster);
}

static void a_shift_weakens_in_equal_steps_over_its_return_window(void **state) {
    static const struct {
        const char *spec;
        usec window;
        unsigned step_count;
    } cases[] = {
        {.spec = "zone: a, drainSeconds: 0, returnSeconds: 259200",
         .window = 72 * HOUR,
         .step_count = 99},
        {.spec = "zone: a, returnSeconds: 7", .window = 7 * SECOND, .step_count = 14},
        {.spec = "zone: a, percent: 50, returnSeconds: 1", .window = SECOND, .step_count = 2}};
    FOR_EACH_IN(test_case, cases, COUNT_OF(cases)) {
        struct cluster *cluster = cluster_new("self");
        put_shift(cluster, "ramp", 1, test_case->spec);
        usec now = 100 * SECOND;
        for (unsigned step = 0; step < test_case->step_count; step++) {
            AUTO(shifts_release) shift_set set = {};
            shifts_select_active(cluster, (struct clock_reading){.wall = now}, &(shift_set){},
                                 &set);
            assert_int_equal(set.items[0].strength,
                             (test_case->step_count - step) * 100 / (test_case->step_count + 1));
            assert_false(set.items[0].is_drained ||
                         shifts_cover(&set, nullptr, set.items[0].shift->zone));
            now = shifts_get_next_deadline(&set).wall;
        }
        assert_int_equal(now, 100 * SECOND + test_case->window);
        check_active(cluster, now, "");
        cluster_free(cluster);
    }
}

static void a_partial_shift_overrides_no_autoshift(void **state) {
    struct cluster *cluster = cluster_new("self");
    put_shift(cluster, "canary", 1, "zone: a, maxSharePercent: 10");
    put_shift(cluster, "outage", 2, "zone: b, type: Autoshift");
    put_shift(cluster, "drill", 3, "zone: c, type: Practice");
    check_active(cluster, 0, "canary outage ");
    cluster_free(cluster);
}

static void a_drain_counts_from_when_the_shift_first_applied(void **state) {
    struct cluster *cluster = cluster_new("self");
    shift_set sets[3] = {};
    put_shift(cluster, "s", 1, "zone: a, drainSeconds: 30");
    shifts_select_active(cluster, (struct clock_reading){.monotonic = 5 * SECOND}, &(shift_set){},
                         &sets[0]);
    assert_int_equal(shifts_get_next_deadline(&sets[0]).monotonic, 35 * SECOND);
    put_shift(cluster, "s", 1, "zone: a, drainSeconds: 30, comment: edited");
    shifts_select_active(cluster, (struct clock_reading){.monotonic = 35 * SECOND}, &sets[0],
                         &sets[1]);
    assert_true(sets[1].items[0].is_drained);
    put_shift(cluster, "s", 1, "zone: b, drainSeconds: 30");
    shifts_select_active(cluster, (struct clock_reading){.monotonic = 36 * SECOND}, &sets[1],
                         &sets[2]);
    assert_false(sets[2].items[0].is_drained);
    FOR_EACH_IN(set, sets, COUNT_OF(sets))
        shifts_release(set);
    cluster_free(cluster);
}

static void a_drain_counts_from_when_its_value_was_first_seen(void **state) {
    static const struct {
        const char *spec;
        usec deadline;
    } steps[] = {
        {.spec = "zone: a", .deadline = NEVER},
        {.spec = "zone: a, drainSeconds: 30", .deadline = 40 * SECOND},
        {.spec = "zone: a, drainSeconds: 30, expiresAt: '1970-01-02T00:00:00Z'",
         .deadline = 40 * SECOND},
        {.spec = "zone: a, drainSeconds: 30, drainIdleSeconds: 1", .deadline = 40 * SECOND},
        {.spec = "zone: a, drainSeconds: 5", .deadline = 45 * SECOND},
    };
    struct cluster *cluster = cluster_new("self");
    AUTO(shifts_release) shift_set set = {};
    for (size_t index = 0; index < COUNT_OF(steps); index++) {
        AUTO(shifts_release) shift_set previous = set;
        set = (shift_set){};
        put_shift(cluster, "s", 1, steps[index].spec);
        shifts_select_active(cluster,
                             (struct clock_reading){.monotonic = (usec)index * 10 * SECOND},
                             &previous, &set);
        assert_int_equal(shifts_get_next_deadline(&set).monotonic, steps[index].deadline);
    }
    cluster_free(cluster);
}

static void check_state(const struct cluster *cluster, usec now, const char *expected) {
    AUTO(shifts_release) shift_set set = {};
    shifts_select_active(cluster, (struct clock_reading){.wall = now}, &(shift_set){}, &set);
    const struct shift *shift = cluster_find(cluster, KIND_SHIFT, "s");
    assert_string_equal(shift_state_to_string(shift_get_state(&set, shift, now)), expected);
}

static void a_shift_is_returning_during_its_return_window(void **state) {
    static const char *const node_names[] = {"self", nullptr};
    FOR_EACH_IN(node_name, node_names, COUNT_OF(node_names)) {
        struct cluster *cluster = cluster_new(*node_name);
        put_shift(cluster, "s", 1, "zone: a, returnSeconds: 10");
        check_state(cluster, 100 * SECOND - 1, "Applied");
        check_state(cluster, 100 * SECOND, "Returning");
        check_state(cluster, 110 * SECOND - 1, "Returning");
        check_state(cluster, 110 * SECOND, "Expired");
        cluster_free(cluster);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(higher_priority_shifts_override_lower_priority_ones),
        cmocka_unit_test(a_shift_weakens_in_equal_steps_over_its_return_window),
        cmocka_unit_test(a_partial_shift_overrides_no_autoshift),
        cmocka_unit_test(a_drain_counts_from_when_the_shift_first_applied),
        cmocka_unit_test(a_drain_counts_from_when_its_value_was_first_seen),
        cmocka_unit_test(a_shift_is_returning_during_its_return_window),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
