/* Simulated connects pass through an agent's counter and its JSON to the controller's decision. */
#include "support.h"

#include "controller/agent_request.h"
#include "controller/connect_trend.h"
#include "health/connect_counter.h"

/* As in deploy/crd.yaml. */
constexpr unsigned DEFAULT_CONNECT_TOLERANCE_PERCENT = 1;
constexpr usec START_TIME = 1000 * SECOND;
constexpr unsigned AGENT_LIMIT = 20;

struct simulated_agent {
    struct connect_counter counter;
    struct agent_report report;
};

struct simulation {
    struct simulated_agent agents[AGENT_LIMIT];
    struct agent_report *reports;
    unsigned agent_count, tolerance_percent;
    usec now;
};

struct load {
    unsigned rate; /* samples a second, over all agents */
    unsigned failed_per_mille;
    unsigned weight;  /* 0 means 1 */
    const char *node; /* of the failures; NULL means "green" */
    uint16_t port;
};

static bool is_blue(const void *context, const char *node) {
    return strings_equal(node, "blue");
}

static const struct node_predicate is_in_target = {.function = is_blue};

static struct simulation *create_simulation(unsigned agent_count) {
    struct simulation *simulation = NEW(struct simulation);
    simulation->agent_count = agent_count;
    simulation->tolerance_percent = DEFAULT_CONNECT_TOLERANCE_PERCENT;
    simulation->now = START_TIME;
    FOR_EACH_IN(agent, &simulation->agents[0], agent_count) {
        agent->report.node_name = format_string("node-%td", agent - simulation->agents);
        PUSH(agent->report.connects, (struct reported_connects){.shift_name = copy_string("pool")});
        HASH_ADD_STR(simulation->reports, node_name, &agent->report);
    }
    return simulation;
}

static void free_simulation(struct simulation **pointer) {
    struct simulation *simulation = *pointer;
    HASH_CLEAR(hh, simulation->reports);
    FOR_EACH_IN(agent, &simulation->agents[0], simulation->agent_count) {
        connect_counter_release(&agent->counter);
        free(agent->report.node_name);
        free(agent->report.connects.items[0].shift_name);
        RELEASE(agent->report.connects);
    }
    free(simulation);
}

static void record_load(struct simulation *simulation, struct load load) {
    for (unsigned index = 0; index < load.rate; index++) {
        struct weighted_connect connect = {.frontend.port = load.port,
                                           .weight = load.weight ? load.weight : 1,
                                           .has_failed =
                                               random_under(1000) < load.failed_per_mille};
        const char *node = connect.has_failed ? string_or_default(load.node, "green") : nullptr;
        connect_counter_record(&simulation->agents[random_under(simulation->agent_count)].counter,
                               &connect, node, simulation->now);
    }
}

static void start_shift(struct simulation *simulation) {
    FOR_EACH_IN(agent, &simulation->agents[0], simulation->agent_count)
        connect_counter_add_baseline(&agent->counter, "pool", 1, simulation->now);
}

static void run_baseline(struct simulation *simulation, struct load load) {
    for (int second = 0; second < 90; second++, simulation->now += SECOND)
        record_load(simulation, load);
    start_shift(simulation);
}

static char *describe_failure(struct simulation *simulation) {
    FOR_EACH_IN(agent, &simulation->agents[0], simulation->agent_count) {
        const struct connect_baseline *baseline = agent->counter.baselines;
        frontend_vector failing =
            connect_counter_list_failing(&agent->counter, baseline, is_in_target, simulation->now);
        struct shift_connects *connects = &agent->report.connects.items[0].connects;
        connects->failing_count = failing.count;
        RELEASE(failing);
        for (enum connect_window window = 0; window < WINDOW_COUNT; window++)
            connects->windows[window] = connect_counter_sum_window(
                &agent->counter, baseline, window, is_in_target, simulation->now);
    }
    return connect_trend_describe_failure(simulation->reports, "pool",
                                          simulation->tolerance_percent);
}

/* Returns whether a poll, once a second, reports a failure. */
static bool run_loads(struct simulation *simulation, int seconds, struct load first,
                      struct load second) {
    for (; seconds; seconds--) {
        record_load(simulation, first);
        record_load(simulation, second);
        simulation->now += SECOND;
        AUTO_FREE char *failure = describe_failure(simulation);
        if (failure)
            return true;
    }
    return false;
}

static bool run_load(struct simulation *simulation, int seconds, struct load load) {
    return run_loads(simulation, seconds, load, (struct load){});
}

static void a_constant_background_is_no_failure(void **state) {
    static const unsigned rates[] = {1, 5, 50}, shares[] = {0, 5, 20, 100, 500, 950, 1000};
    for (unsigned seed = 0; seed < 126; seed++) {
        random_seed(seed);
        AUTO(free_simulation) struct simulation *simulation = create_simulation(1 + seed % 2 * 4);
        struct load load = {.rate = rates[seed % 3], .failed_per_mille = shares[seed % 7]};
        if (seed % 5 == 0)
            load.weight = 256;
        run_baseline(simulation, load);
        assert_false(run_load(simulation, 900, load));
    }
}

static void stray_refusals_and_failures_in_the_target_are_no_failure(void **state) {
    for (unsigned rate = 0; rate < 20; rate++) {
        AUTO(free_simulation) struct simulation *simulation = create_simulation(2);
        struct load load = {.rate = rate};
        run_baseline(simulation, load);
        record_load(
            simulation,
            (struct load){.rate = 4, .failed_per_mille = 1000, .weight = 1 + rate % 2 * 1023});
        assert_false(run_load(simulation, 70, load));
        assert_false(run_load(simulation, 70,
                              (struct load){.rate = 50, .failed_per_mille = 1000, .node = "blue"}));
    }
}

/* Before the shift, half of the failures of port 1 are on the pool. Then they all move off it. */
static void failures_that_move_off_the_target_count_only_for_another_frontend(void **state) {
    for (uint16_t blue_port = 1; blue_port <= 2; blue_port++) {
        AUTO(free_simulation) struct simulation *simulation = create_simulation(1);
        struct load healthy = {.rate = 90},
                    green = {.rate = 5, .failed_per_mille = 1000, .port = 1};
        struct load blue = {.rate = 5, .failed_per_mille = 1000, .node = "blue", .port = blue_port};
        for (int second = 0; second < 60; second++, simulation->now += SECOND) {
            record_load(simulation, healthy);
            record_load(simulation, green);
            record_load(simulation, blue);
        }
        start_shift(simulation);
        green.rate += blue.rate;
        assert_int_equal(run_loads(simulation, 70, healthy, green), blue_port != green.port);
    }
}

static void a_rise_is_found_in_time(void **state) {
    static const struct {
        struct load before, after;
        int seconds;
    } cases[] = {
        {.before = {.rate = 100}, .after = {.rate = 100, .failed_per_mille = 300}, .seconds = 5},
        {.before = {.rate = 200}, .after = {.rate = 200, .failed_per_mille = 30}, .seconds = 60},
        {.before = {.rate = 100, .failed_per_mille = 100},
         .after = {.rate = 100, .failed_per_mille = 300},
         .seconds = 10},
        {.before = {.rate = 100, .weight = 64},
         .after = {.rate = 100, .weight = 64, .failed_per_mille = 300},
         .seconds = 5},
        {.before = {.rate = 1}, .after = {.rate = 1, .failed_per_mille = 1000}, .seconds = 10},
        {.before = {}, .after = {.rate = 1, .failed_per_mille = 1000}, .seconds = 10},
        {.before = {}, .after = {.rate = 100, .failed_per_mille = 100}, .seconds = 10},
    };
    for (unsigned seed = 0; seed < 20 * COUNT_OF(cases); seed++) {
        random_seed(seed);
        typeof(cases[0]) *test_case = &cases[seed % COUNT_OF(cases)];
        AUTO(free_simulation)
        struct simulation *simulation = create_simulation(1 + seed % AGENT_LIMIT);
        run_baseline(simulation, test_case->before);
        int calm_seconds = seed < COUNT_OF(cases) ? 3600 : (int)random_under(30);
        assert_false(run_load(simulation, calm_seconds, test_case->before));
        assert_true(run_load(simulation, test_case->seconds, test_case->after));
    }
}

static void a_small_service_that_fails_entirely_is_found_beside_a_busy_one(void **state) {
    struct load busy = {.rate = 100, .weight = 64, .port = 1}, small = {.rate = 1, .port = 2};
    struct load broken = {.rate = 1, .failed_per_mille = 1000, .port = 3};
    AUTO(free_simulation) struct simulation *simulation = create_simulation(1);
    for (int second = 0; second < 30; second++, simulation->now += SECOND) {
        record_load(simulation, busy);
        record_load(simulation, small);
        record_load(simulation, broken);
    }
    start_shift(simulation);
    assert_false(run_loads(simulation, 30, busy, broken));
    small.failed_per_mille = 1000;
    assert_false(run_loads(simulation, 9, busy, small));
    assert_true(run_loads(simulation, 1, busy, small));
    small.failed_per_mille = 0;
    assert_false(run_loads(simulation, 1, busy, small));
}

static void the_tolerance_applies_and_the_sentence_has_the_figures(void **state) {
    AUTO(free_simulation) struct simulation *simulation = create_simulation(2);
    record_load(simulation, (struct load){.rate = 9000});
    simulation->now += SECOND;
    start_shift(simulation);
    record_load(simulation, (struct load){.rate = 1000, .failed_per_mille = 1000});
    record_load(simulation, (struct load){.rate = 9000});
    AUTO_FREE char *rise = describe_failure(simulation);
    assert_string_equal(rise, "1000 of 10000 recent connects (10.0%) failed on the remaining "
                              "nodes, against 0 of 9000 (0.0%) before the shift");
    assert_null(connect_trend_describe_failure(simulation->reports, "unknown", 1));
    simulation->tolerance_percent = 10;
    assert_null(describe_failure(simulation));

    simulation->agents[1].report.connects.items[0].connects.ejected_count = 2;
    AUTO_FREE char *ejection = describe_failure(simulation);
    assert_non_null(strstr(ejection, "node-1 has ejected 2 endpoints"));
    simulation->tolerance_percent = 100;
    assert_null(describe_failure(simulation));
}

static void memory_is_bounded_and_no_failure_is_lost(void **state) {
    AUTO(free_simulation) struct simulation *simulation = create_simulation(1);
    start_shift(simulation);
    for (uint16_t port = 1; port <= 10'000; port++)
        record_load(simulation, (struct load){.rate = 1, .failed_per_mille = 1000, .port = port});
    const struct connect_counter *counter = &simulation->agents[0].counter;
    assert_int_equal(counter->buckets[counter->newest_index].failures.count, 512);
    struct connect_counts counts = connect_counter_sum_window(
        counter, counter->baselines, WINDOW_SHORT, is_in_target, simulation->now);
    assert_int_equal(counts.failed, 10'000);
}

static void a_reply_is_decoded_to_consistent_counts(void **state) {
    struct shift_connects sent = {
        .windows = {{.total = 9, .failed = 2, .variance = 4}, {.total = 3}, {.total = 5}},
        .ejected_count = 6,
        .failing_count = 7};
    AUTO_JSON json_object *encoded = shift_connects_to_json(&sent);
    struct shift_connects received = shift_connects_from_json(encoded);
    assert_memory_equal(&received, &sent, sizeof(sent));

    const char *text = "{\"before\": {\"total\": 1e30, \"failed\": -1}, \"ejected\": [], "
                       "\"lastSeconds\": {\"total\": 2, \"failed\": 3}, \"lastMinute\": 1}";
    AUTO_JSON json_object *invalid = json_parse_mapping(text, strlen(text));
    struct shift_connects expected = {
        .windows = {{.total = INT32_MAX}, {.total = 2, .failed = 2, .variance = 2}}};
    received = shift_connects_from_json(invalid);
    assert_memory_equal(&received, &expected, sizeof(expected));
}

static void a_poll_replaces_the_counts_and_an_old_agent_has_none(void **state) {
    static const struct {
        const char *fields;
        bool has_failure;
    } replies[] = {{.fields = ", \"connects\": [7, {\"shift\": \"a.b\", \"ejected\": 1}]",
                    .has_failure = true},
                   {.fields = ""}};
    AUTO(agent_report_clear) struct agent_report report = {.node_name = (char[]){"node"}};
    FOR_EACH_IN(reply, &replies[0], COUNT_OF(replies)) {
        struct transfer transfer = {.status = 200};
        append_string(&transfer.body, "{\"node\": \"node\"%s}", reply->fields);
        agent_report_update(&report, &transfer, CURLE_OK);
        RELEASE(transfer.body);
        AUTO_FREE char *failure = connect_trend_describe_failure(&report, "a.b", 1);
        assert_int_equal(failure != nullptr, reply->has_failure);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_constant_background_is_no_failure),
        cmocka_unit_test(stray_refusals_and_failures_in_the_target_are_no_failure),
        cmocka_unit_test(failures_that_move_off_the_target_count_only_for_another_frontend),
        cmocka_unit_test(a_rise_is_found_in_time),
        cmocka_unit_test(a_small_service_that_fails_entirely_is_found_beside_a_busy_one),
        cmocka_unit_test(the_tolerance_applies_and_the_sentence_has_the_figures),
        cmocka_unit_test(memory_is_bounded_and_no_failure_is_lost),
        cmocka_unit_test(a_reply_is_decoded_to_consistent_counts),
        cmocka_unit_test(a_poll_replaces_the_counts_and_an_old_agent_has_none),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
