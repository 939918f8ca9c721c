/* What the detector must never do. The simulator itself fails a scenario in which a live node is
 * marked or reset, PROBE_BUDGET is exceeded or a probe is left open. */
#include "simulation.h"

#include <math.h>

static usec draw_duration(double min_seconds, double max_seconds) {
    return (usec)(min_seconds * pow(max_seconds / min_seconds, random_between(0, 1)) * SECOND);
}

static void expect_no_shift(const struct simulation *simulation) {
    expect_that(
        simulation->shift_count == 0, "a zone was shifted as %s, among %u nodes in %u zones",
        simulation->detector.shifted_zone_state == ZONE_DEGRADED ? "degraded" : "unreachable",
        simulation->hosts.count, simulation->zone_count);
}

static void expect_no_action(const struct simulation *simulation) {
    expect_no_shift(simulation);
    expect_that(simulation->move_count == 0, "the connects to a live node were moved");
}

static void loss_on_the_local_link_causes_no_action() {
    AUTO_SIMULATION simulation = start_random_cluster(1, 1);
    usec duration = draw_duration(2, 30);
    struct link_fault fault = {.ratio = random_chance(0.25) ? 1 : random_between(0.05, 1),
                               .start_time = simulation->now + random_under(DETECTOR_TICK),
                               .end_time = simulation->now + duration};
    if (random_chance(0.5)) {
        fault.lossy_duration = draw_duration(0.02, 5);
        fault.clear_duration = draw_duration(0.02, 5);
    }
    simulation->link_fault = fault;
    simulation_run(simulation, duration + 12 * SECOND);
    expect_no_action(simulation);
}

static void loss_in_a_zone_marks_no_node() {
    AUTO_SIMULATION simulation = start_random_cluster(2, 2);
    FOR_EACH_HOST(host, simulation)
        host->loss_ratio = host->zone == 1 ? 0.3 : 0.01;
    simulation_run(simulation, 20 * SECOND);
    const struct peer_zone *shifted_zone = simulation->detector.shifted_zone;
    expect_that(!shifted_zone || strings_equal(shifted_zone->name, "b"), "zone b was not the one");
}

/* Draws the hosts that a fault affects: one, a zone, a random subset or all. */
static void select_hosts(struct simulation *simulation, void (*apply_fault)(struct host *host)) {
    const struct host *chosen = draw_host(simulation);
    bool affects_zone = random_chance(0.4);
    double ratio = affects_zone || random_chance(0.3) ? 0 : random_between(0, 1.3);
    FOR_EACH_HOST(host, simulation)
        if (host == chosen || (affects_zone && host->zone == chosen->zone) || random_chance(ratio))
            apply_fault(host);
}

static void drop_probes(struct host *host) {
    host->drops_probes = true;
}

static void drop_connects(struct host *host) {
    host->drops_connects = true;
}

static void limit_probe_answers(struct host *host) {
    host->limits_probe_answers = true;
    host->drops_connects = random_chance(0.5);
}

static void add_latency(struct host *host) {
    host->latency = (usec)random_between(0.2 * SECOND, MAX_PROBE_RTT - 2 * MILLISECOND);
}

static void check_fault(void (*apply_fault)(struct host *host), double loss_ratio) {
    AUTO_SIMULATION simulation = start_random_cluster(1, 1);
    FOR_EACH_HOST(host, simulation)
        host->loss_ratio = loss_ratio;
    select_hosts(simulation, apply_fault);
    simulation_run(simulation, 20 * SECOND);
    expect_no_action(simulation);
}

static void a_firewall_on_probes_causes_no_action() {
    check_fault(drop_probes, 0.001);
}

static void a_node_that_answers_only_traffic_becomes_unmonitored() {
    AUTO_SIMULATION simulation = simulation_new(draw_host_count(1, 100), 1);
    add_clients(simulation, random_under(CLIENT_MIXED), simulation->hosts.count);
    simulation->connect_rate = pow(1000, random_between(0, 1)) * simulation->hosts.count / 10;
    simulation_start(simulation, 1);
    struct host *host = draw_host(simulation);
    host->drops_probes = true;
    simulation_run(simulation, 2 * MINUTE);
    expect_that(host->peer->state == PEER_UNMONITORED, "its state is %d", host->peer->state);
}

static void a_network_policy_causes_no_action() {
    check_fault(drop_connects, 0.01);
}

static void a_rate_limit_on_probes_marks_no_node() {
    AUTO_SIMULATION simulation = start_random_cluster(1, 1);
    select_hosts(simulation, limit_probe_answers);
    simulation_run(simulation, 20 * SECOND);
    expect_that(simulation->move_count == 0, "the connects to a live node were moved");
}

static void latency_causes_no_action() {
    check_fault(add_latency, 0.001);
}

static void a_pause_causes_no_action() {
    AUTO_SIMULATION simulation = start_random_cluster(1, 1);
    for (int round = 0; round < 6; round++) {
        usec outage = draw_duration(0.1, 2), pause = draw_duration(0.1, 10);
        simulation->link_fault = (struct link_fault){.ratio = 1,
                                                     .start_time = simulation->now,
                                                     .end_time = simulation->now + outage + pause};
        simulation_run(simulation, outage);
        simulation->now += pause;
        simulation_run(simulation, draw_duration(0.1, 4));
    }
    expect_no_action(simulation);
}

/* Pods stop and start, and some nodes get another address, while all nodes stay up. */
static void a_rolling_update_causes_no_action() {
    AUTO_SIMULATION simulation = start_random_cluster(1, 1);
    FOR_EACH_HOST(host, simulation)
        host->loss_ratio = 0.01;
    for (int round = 0; round < 20; round++) {
        struct host *host = draw_host(simulation);
        host->drops_connects = true;
        simulation_run(simulation, draw_duration(0.1, 1));
        host->has_endpoints = false;
        detector_record_evidence(&simulation->detector, host->peer, EVIDENCE_UNREADY,
                                 simulation->now);
        simulation_run(simulation, draw_duration(0.1, 2));
        host->has_endpoints = true;
        host->drops_connects = false;
        if (random_chance(0.3))
            simulation_register_host(simulation, draw_host(simulation));
    }
    expect_no_action(simulation);
}

static void an_outage_marks_no_live_node() {
    AUTO_SIMULATION simulation = start_random_cluster(10, 1);
    double failure_ratio = random_between(0.1, 0.5);
    FOR_EACH_HOST(host, simulation) {
        host->is_down = random_chance(failure_ratio);
        host->loss_ratio = 0.01;
    }
    simulation_run(simulation, (usec)random_between(0, 6 * SECOND));
    if (random_chance(0.5))
        simulation->link_fault = (struct link_fault){
            .ratio = random_between(0.05, 1.2), .start_time = simulation->now, .end_time = NEVER};
    simulation_run(simulation, 10 * SECOND);
}

static void one_failed_connect_does_not_mark_a_node_with_connections() {
    AUTO_SIMULATION simulation = simulation_new(draw_host_count(2, 100), 1);
    struct host *host = draw_host(simulation);
    host->pool = POOL_WAITING;
    simulation_start(simulation, 1);
    host->drops_probes = host->drops_connects = true;
    simulation_run(simulation, draw_duration(0.1, 10));
    detector_record_evidence(&simulation->detector, host->peer, EVIDENCE_UNANSWERED_CONNECT,
                             simulation->now);
    simulation_run(simulation, 20 * SECOND);
    expect_that(host->move_time, "the connect was not moved");
}

static void a_zone_whose_nodes_drop_probes_is_not_shifted_for_a_dead_node() {
    AUTO_SIMULATION simulation = simulation_new(3 * draw_host_count(4, 100), 3);
    struct host *hosts = simulation->hosts.items;
    bool is_firewall_old = random_chance(0.5);
    if (random_chance(0.5))
        add_clients(simulation, CLIENT_MIXED, simulation->hosts.count);
    hosts[1].pool = hosts[4].pool = POOL_SENDING;
    simulation->connect_rate = 10;
    FOR_EACH_HOST(host, simulation)
        host->drops_probes = is_firewall_old && host->zone == 1 && host > &hosts[4];
    simulation_start(simulation, 1);
    FOR_EACH_HOST(host, simulation)
        host->drops_probes = host->zone == 1 && host > &hosts[4];
    simulation_run(simulation, draw_duration(0.1, 20));
    hosts[1].is_down = true;
    hosts[4].is_down = random_chance(0.5);
    simulation_run(simulation, 15 * SECOND);
    expect_that(hosts[1].mark_time, "the dead node was not marked");
    expect_no_shift(simulation);
}

static void a_host_that_reaches_only_its_gateway_marks_nothing() {
    AUTO_SIMULATION simulation = simulation_new(draw_host_count(2, 1000), 1 + random_under(3));
    add_clients(simulation, random_under(CLIENT_WAITING),
                1 + random_under(simulation->hosts.count));
    simulation->connect_rate = 100;
    simulation_start(simulation, 3);
    FOR_EACH_HOST(host, simulation)
        host->loss_ratio = 1;
    simulation_run(simulation, 30 * SECOND);
    const char *label = suppression_to_string(simulation->detector.suppression);
    expect_that(strings_equal(label, "no_connectivity"), "the suppression is %s", label);
    expect_no_action(simulation);
    FOR_EACH_HOST(host, simulation)
        host->loss_ratio = 0;
    simulation_run(simulation, 20 * SECOND);
    expect_that(simulation->detector.suppression == SUPPRESSION_NONE &&
                    simulation->suppression_change_count == 2,
                "the suppression changed %u times", simulation->suppression_change_count);
}

static void loss_on_the_local_link_is_reported() {
    AUTO_SIMULATION simulation = simulation_new(draw_host_count(3, 1000), 3);
    add_clients(simulation, CLIENT_PER_REQUEST, simulation->hosts.count);
    simulation->connect_rate = 100;
    simulation_start(simulation, 1);
    simulation->link_fault = (struct link_fault){
        .ratio = random_between(0.5, 0.7), .start_time = simulation->now, .end_time = NEVER};
    bool is_reported = false;
    for (int i = 0; i < 60; i++) {
        simulation_run(simulation, SECOND);
        if (simulation->detector.suppression == SUPPRESSION_LOCAL_LOSS)
            is_reported = true;
    }
    expect_that(is_reported && simulation->detector.suppression != SUPPRESSION_NONE &&
                    simulation->suppression_change_count <= 6,
                "the suppression is %s after %u changes",
                suppression_to_string(simulation->detector.suppression),
                simulation->suppression_change_count);
}

static void a_node_that_returns_in_time_is_not_reset() {
    AUTO_SIMULATION simulation = start_random_cluster(1, 1);
    struct host *host = &simulation->hosts.items[0];
    host->pool = POOL_SENDING;
    simulation_run(simulation, SECOND);
    host->is_down = true;
    for (int i = 0; i < 100 && !host->mark_time; i++)
        simulation_run(simulation, DETECTOR_TICK);
    expect_that(host->mark_time, "the dead node was not marked");
    /* A return just before the reset is the hardest case. */
    double earliest_time = random_chance(0.5) ? 0 : 4 * SECOND;
    simulation_run(simulation, (usec)random_between(earliest_time, 4.4 * SECOND));
    host->is_down = false;
    if (random_chance(0.5))
        simulation->link_fault = (struct link_fault){.ratio = random_between(0.5, 1.5),
                                                     .start_time = simulation->now,
                                                     .end_time = simulation->now + 8 * SECOND};
    simulation_run(simulation, 12 * SECOND);
}

static void the_probe_rate_of_a_healthy_cluster_is_bounded() {
    AUTO_SIMULATION simulation = start_random_cluster(1, 1);
    struct detector *detector = &simulation->detector;
    uint64_t previous_count = detector->probes_sent;
    simulation_run(simulation, 20 * SECOND);
    double rate = (double)(detector->probes_sent - previous_count) / 20;
    unsigned used_count = 0;
    FOR_EACH_HOST(host, simulation)
        if (host->peer->is_in_use)
            used_count++;
    bool is_polled = detector->are_connections_polled;
    double used_rate =
        is_polled ? fmin(used_count, 20) + fmin(0.1 * used_count, 150) : fmin(used_count, 750);
    record_measurement(is_polled ? "probes a second, with polls" : "probes a second, without polls",
                       rate);
    expect_that(rate <= 1.06 * (25 + used_rate), "%.1f probes a second for %u peers", rate,
                simulation->hosts.count);
    expect_that(simulation->inspection_count == 0 && simulation->suppression_change_count == 0,
                "a healthy cluster had an inspection or a suppression");
}

static void dead_nodes_that_nobody_uses_cost_little() {
    AUTO_SIMULATION simulation = simulation_new(draw_host_count(10, 1000), 3);
    simulation_start(simulation, 1);
    FOR_EACH_HOST(host, simulation)
        host->is_down = random_chance(0.3);
    simulation_run(simulation, 30 * SECOND);
    uint64_t probe_count = simulation->detector.probes_sent;
    unsigned inspection_count = simulation->inspection_count;
    simulation_run(simulation, 30 * SECOND);
    probe_count = simulation->detector.probes_sent - probe_count;
    expect_that(probe_count <= 30 * 42UL && simulation->inspection_count == inspection_count,
                "%lu probes and %u inspections in 30 s", probe_count,
                simulation->inspection_count - inspection_count);
    expect_that(simulation->mark_count + simulation->suppression_change_count == 0,
                "a node was marked or detection suppressed on failed probes alone");
}

int main(int argc, char **argv) {
    static const struct property properties[] = {
        PROPERTY(loss_on_the_local_link_causes_no_action, 60),
        PROPERTY(loss_in_a_zone_marks_no_node, 8),
        PROPERTY(a_firewall_on_probes_causes_no_action, 8),
        PROPERTY(a_node_that_answers_only_traffic_becomes_unmonitored, 4),
        PROPERTY(a_network_policy_causes_no_action, 8),
        PROPERTY(a_rate_limit_on_probes_marks_no_node, 8),
        PROPERTY(latency_causes_no_action, 8),
        PROPERTY(a_pause_causes_no_action, 8),
        PROPERTY(a_rolling_update_causes_no_action, 8),
        PROPERTY(an_outage_marks_no_live_node, 8),
        PROPERTY(one_failed_connect_does_not_mark_a_node_with_connections, 8),
        PROPERTY(a_zone_whose_nodes_drop_probes_is_not_shifted_for_a_dead_node, 12),
        PROPERTY(a_host_that_reaches_only_its_gateway_marks_nothing, 6),
        PROPERTY(loss_on_the_local_link_is_reported, 4),
        PROPERTY(a_node_that_returns_in_time_is_not_reset, 160),
        PROPERTY(the_probe_rate_of_a_healthy_cluster_is_bounded, 8),
        PROPERTY(dead_nodes_that_nobody_uses_cost_little, 4),
    };
    return run_properties(properties, COUNT_OF(properties), argc, argv);
}
