#include "ejector_simulation.h"
#include "support.h"

constexpr unsigned SEED_COUNT = 40;

#define FOR_EACH_SEED(seed) for (unsigned seed = 0; seed < SEED_COUNT; seed++)
#define AUTO_SIMULATION AUTO(simulation_release) struct simulation

static enum behaviour get_random_fault() {
    return random_under(2) ? BEHAVIOUR_REFUSE : BEHAVIOUR_DROP;
}

static void start_random_simulation(struct simulation *simulation, unsigned seed) {
    static const unsigned rates[] = {2, 10, 30, 100};
    random_seed(seed);
    *simulation = (struct simulation){};
    simulation->endpoint_count = 2 + random_under(MAX_ENDPOINTS - 1);
    simulation->client_count = 1 + random_under(6);
    simulation->rate = rates[random_under(COUNT_OF(rates))];
    FOR_EACH_IN(endpoint, &simulation->endpoints[0], simulation->endpoint_count)
        endpoint->is_local = !random_under(4);
    simulation_start(simulation);
}

/* Runs until each client has made about `count` connects to each endpoint. */
static void run_connects(struct simulation *simulation, unsigned count) {
    simulation_run(simulation, SECOND * count * simulation->client_count *
                                   simulation->endpoint_count / simulation->rate);
}

static void run_until_ejected(struct simulation *simulation, unsigned index, usec timeout) {
    usec deadline = simulation->now + timeout;
    unsigned previous_count = simulation->endpoints[index].ejection_count;
    while (simulation->endpoints[index].ejection_count == previous_count) {
        assert_true(simulation->now < deadline);
        simulation_run(simulation, SECOND);
    }
}

static uint64_t count_ejections(const struct simulation *simulation) {
    return simulation->ejector.event_counts[EJECTION_EVENT_EJECTED];
}

static void a_failing_endpoint_is_ejected_and_returns(void **state) {
    FOR_EACH_SEED(seed) {
        AUTO_SIMULATION simulation;
        start_random_simulation(&simulation, seed);
        struct simulated_endpoint *faulty = &simulation.endpoints[0];
        run_connects(&simulation, 10);
        assert_int_equal(simulation.ejector.endpoint_count, 0);
        faulty->behaviour = get_random_fault();
        run_until_ejected(&simulation, 0, MINUTE);
        if (faulty->behaviour == BEHAVIOUR_REFUSE && simulation.endpoint_count >= 5)
            assert_true(faulty->failure_count <= 10);
        run_until_ejected(&simulation, 0, MINUTE);
        assert_int_equal(faulty->period, 20 * SECOND);

        faulty->behaviour = BEHAVIOUR_ANSWER;
        simulation_run(&simulation, 20 * SECOND);
        run_connects(&simulation, 10);
        simulation_run(&simulation, SECOND);
        assert_int_equal(count_ejections(&simulation), 2);
        assert_int_equal(simulation.ejector.event_counts[EJECTION_EVENT_RECOVERED], 1);
        assert_int_equal(simulation.ejector.endpoint_count, 0);
    }
}

/* Five endpoints that have answered each client. */
static void start_fixed_simulation(struct simulation *simulation, unsigned client_count) {
    random_seed(1);
    *simulation =
        (struct simulation){.endpoint_count = 5, .client_count = client_count, .rate = 100};
    simulation_start(simulation);
    simulation_run(simulation, 2 * SECOND);
}

static void the_period_doubles_up_to_five_minutes(void **state) {
    AUTO_SIMULATION simulation;
    start_fixed_simulation(&simulation, 1);
    simulation.endpoints[0].behaviour = BEHAVIOUR_REFUSE;
    simulation_run(&simulation, 11 * MINUTE);
    assert_int_equal(count_ejections(&simulation), 7);
    assert_int_equal(simulation.endpoints[0].failure_count, 5 + 6);
    assert_int_equal(simulation.endpoints[0].period, 5 * MINUTE);
}

static void a_direct_answer_ends_an_ejection(void **state) {
    AUTO_SIMULATION simulation;
    start_fixed_simulation(&simulation, 1);
    simulation.endpoints[0].behaviour = BEHAVIOUR_REFUSE;
    run_until_ejected(&simulation, 0, SECOND);
    simulation_answer_direct_connect(&simulation, 0);
    simulation_run(&simulation, 900 * MILLISECOND);
    assert_false(simulation.endpoints[0].is_ejected);
    run_until_ejected(&simulation, 0, SECOND);
    assert_int_equal(simulation.endpoints[0].period, 10 * SECOND);
}

static void the_failure_of_a_node_is_not_reported_for_its_endpoints(void **state) {
    AUTO_SIMULATION simulation;
    start_fixed_simulation(&simulation, 1);
    struct simulated_endpoint *faulty = &simulation.endpoints[0];
    faulty->behaviour = BEHAVIOUR_DROP;
    faulty->condition = ENDPOINT_NODE_FAILING;
    simulation_run(&simulation, 5 * SECOND);
    assert_int_equal(count_ejections(&simulation), 0);
    faulty->behaviour = BEHAVIOUR_REFUSE;
    run_until_ejected(&simulation, 0, SECOND);
    faulty->condition = ENDPOINT_NODE_UNREACHABLE;
    simulation_run(&simulation, SECOND);
    assert_false(faulty->is_ejected);
    assert_int_equal(simulation.report_count, 1);
}

static void affinity_clients_leave_an_endpoint_that_refuses(void **state) {
    for (enum behaviour fault = BEHAVIOUR_REFUSE; fault <= BEHAVIOUR_DROP; fault++) {
        AUTO_SIMULATION simulation = {
            .endpoint_count = 3, .client_count = 3, .rate = 30, .has_affinity = true};
        random_seed(1);
        simulation_start(&simulation);
        simulation_run(&simulation, 2 * SECOND);
        simulation.endpoints[0].behaviour = fault;
        simulation_run(&simulation, 5 * SECOND);
        assert_int_equal(simulation.endpoints[0].is_ejected, fault == BEHAVIOUR_REFUSE);
    }
}

static void many_clients_that_connect_rarely_eject_an_endpoint(void **state) {
    AUTO_SIMULATION simulation;
    start_fixed_simulation(&simulation, 3000);
    simulation.rate = 10;
    simulation.endpoints[0].behaviour = BEHAVIOUR_REFUSE;
    run_until_ejected(&simulation, 0, 2 * MINUTE);
}

static void a_client_that_was_never_admitted_ejects_nothing_that_others_use(void **state) {
    AUTO_SIMULATION simulation;
    start_fixed_simulation(&simulation, 1);
    simulation.endpoints[5].behaviour = BEHAVIOUR_REFUSE;
    simulation.endpoint_count = 6;
    simulation_answer_direct_connect(&simulation, 5);
    simulation_run(&simulation, 55 * SECOND);
    assert_int_equal(count_ejections(&simulation), 0);
    run_until_ejected(&simulation, 5, 10 * SECOND);
}

static void a_network_policy_ejects_nothing(void **state) {
    FOR_EACH_SEED(seed) {
        AUTO_SIMULATION simulation;
        start_random_simulation(&simulation, seed);
        simulation.has_affinity = !random_under(4);
        simulation.denied_client_count = 1 + random_under(simulation.client_count);
        simulation.denial = get_random_fault();
        run_connects(&simulation, 30);
        assert_int_equal(count_ejections(&simulation), 0);
    }
}

static void a_host_that_loses_access_to_most_endpoints_ejects_none(void **state) {
    FOR_EACH_SEED(seed) {
        AUTO_SIMULATION simulation;
        start_fixed_simulation(&simulation, 1);
        random_seed(seed);
        simulation.endpoints[0].is_local = true;
        simulation.denied_client_count = 1;
        simulation.denial = BEHAVIOUR_DROP;
        simulation_run(&simulation, 4 * SECOND);
        assert_int_equal(count_ejections(&simulation), 0);
    }
}

static void slow_endpoints_are_not_ejected_even_after_a_pause(void **state) {
    FOR_EACH_SEED(seed) {
        AUTO_SIMULATION simulation;
        start_random_simulation(&simulation, seed);
        for (unsigned step = 0; step < 10; step++) {
            simulation.endpoints[random_under(simulation.endpoint_count)].latency =
                random_under(2) ? 950 * MILLISECOND : random_under(950) * MILLISECOND;
            simulation_run(&simulation, random_under(3000) * MILLISECOND);
            if (!random_under(3))
                simulation_pause_agent(&simulation, random_under(3000) * MILLISECOND);
        }
        assert_int_equal(count_ejections(&simulation), 0);
    }
}

static void nothing_is_ejected_if_all_endpoints_fail(void **state) {
    FOR_EACH_SEED(seed) {
        AUTO_SIMULATION simulation;
        start_random_simulation(&simulation, seed);
        simulation.has_affinity = !random_under(4);
        run_connects(&simulation, 5);
        FOR_EACH_IN(endpoint, &simulation.endpoints[0], simulation.endpoint_count)
            endpoint->behaviour = get_random_fault();
        run_connects(&simulation, 15);
        assert_int_equal(count_ejections(&simulation), 0);
    }
}

static void the_invariants_hold_under_random_faults(void **state) {
    uint64_t event_counts[EJECTION_EVENT_KIND_COUNT] = {};
    FOR_EACH_SEED(seed) {
        AUTO_SIMULATION simulation;
        start_random_simulation(&simulation, seed);
        for (unsigned step = 0; step < 20; step++) {
            struct simulated_endpoint *endpoint =
                &simulation.endpoints[random_under(simulation.endpoint_count)];
            endpoint->behaviour = random_under(2) ? BEHAVIOUR_ANSWER : get_random_fault();
            endpoint->condition =
                random_under(3) ? ENDPOINT_EJECTABLE : random_under(ENDPOINT_EXEMPT + 1);
            simulation_pause_agent(&simulation, EJECTOR_TICK);
            simulation_run(&simulation, random_under(4000) * MILLISECOND);
        }
        simulation.rate = 0;
        simulation_run(&simulation, 20 * MINUTE);
        assert_int_equal(simulation.ejector.endpoint_count, 0);
        for (size_t kind = 0; kind < EJECTION_EVENT_KIND_COUNT; kind++)
            event_counts[kind] += simulation.ejector.event_counts[kind];
    }
    FOR_EACH_IN(count, &event_counts[0], EJECTION_EVENT_KIND_COUNT)
        assert_true(*count > 5);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_failing_endpoint_is_ejected_and_returns),
        cmocka_unit_test(the_period_doubles_up_to_five_minutes),
        cmocka_unit_test(a_direct_answer_ends_an_ejection),
        cmocka_unit_test(the_failure_of_a_node_is_not_reported_for_its_endpoints),
        cmocka_unit_test(affinity_clients_leave_an_endpoint_that_refuses),
        cmocka_unit_test(many_clients_that_connect_rarely_eject_an_endpoint),
        cmocka_unit_test(a_client_that_was_never_admitted_ejects_nothing_that_others_use),
        cmocka_unit_test(a_network_policy_ejects_nothing),
        cmocka_unit_test(a_host_that_loses_access_to_most_endpoints_ejects_none),
        cmocka_unit_test(slow_endpoints_are_not_ejected_even_after_a_pause),
        cmocka_unit_test(nothing_is_ejected_if_all_endpoints_fail),
        cmocka_unit_test(the_invariants_hold_under_random_faults),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
