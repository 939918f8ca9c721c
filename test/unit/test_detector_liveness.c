/* What the detector must do, with deadlines in simulated time. */
#include "simulation.h"

#include <math.h>

/* Checks and records the time from `start_time` to `event_time`, which is 0 without the event. */
static void expect_delay(const char *name, usec start_time, usec event_time, double min_seconds,
                         double max_seconds) {
    double seconds = event_time ? usec_to_seconds(event_time - start_time) : INFINITY;
    record_measurement(name, seconds);
    expect_that(seconds >= min_seconds && seconds <= max_seconds, "%s: %.2f s", name, seconds);
}

static void run_until_set(struct simulation *simulation, const usec *event_time, usec timeout) {
    for (usec deadline = simulation->now + timeout; !*event_time && simulation->now < deadline;)
        simulation_run(simulation, DETECTOR_TICK);
}

/* A running cluster of up to 5,000 nodes. Its first host is in use, with up to 80 others. */
static struct simulation *start_cluster(enum client_kind kind) {
    unsigned host_count = draw_host_count(1, 4999);
    struct simulation *simulation = simulation_new(host_count, 1 + random_under(3));
    struct host *host = &simulation->hosts.items[0];
    FOR_EACH_HOST(other, simulation)
        other->has_endpoints = false;
    host->has_endpoints = true;
    add_clients(simulation, kind, 1);
    double endpoint_ratio = random_between(-0.3, 1.3);
    FOR_EACH_HOST(other, simulation)
        other->has_endpoints = other == host || random_chance(endpoint_ratio);
    add_clients(simulation, kind, random_under(80));
    simulation->connect_rate = pow(2500, random_between(0, 1));
    simulation_start(simulation, 1 + random_under(3));
    return simulation;
}

static void a_dead_node_is_marked_after_a_failed_connect_and_restored() {
    AUTO_SIMULATION simulation = start_cluster(CLIENT_PER_REQUEST);
    struct host *host = &simulation->hosts.items[0];
    host->is_down = true;
    run_until_set(simulation, &host->mark_time, 10 * MINUTE);
    expect_delay("first failed connect to mark", host->first_failed_connect_time, host->mark_time,
                 0.95, 1.6);
    expect_that(simulation->suppression_change_count == 0, "detection was suppressed");
    expect_that(simulation->last_evidence && strstr(simulation->last_evidence, " probes and ") &&
                    !strstr(simulation->last_evidence, " 1 connection attempts"),
                "unexpected evidence: %s", simulation->last_evidence);
    simulation_run(simulation, (usec)random_between(0, 8 * SECOND));
    run_until_set(simulation, &host->reset_time, 10 * SECOND);
    host->is_down = false;
    usec recovery_time = simulation->now;
    simulation_run(simulation, 1500 * MILLISECOND);
    expect_that(!host->peer->is_reset_due, "is_reset_due outlasts an answer");
    run_until_set(simulation, &host->restore_time, 20 * SECOND);
    expect_delay("recovery to restoration", recovery_time, host->restore_time, 10, 17);
}

static void pooled_connections_to_a_dead_node_are_reset() {
    AUTO_SIMULATION simulation = start_cluster(CLIENT_POOLED);
    struct host *host = &simulation->hosts.items[0];
    host->is_down = true;
    usec fault_time = simulation->now;
    run_until_set(simulation, &host->reset_time, 20 * SECOND);
    expect_delay("power loss to mark", fault_time, host->mark_time, 0.95, 2.5);
    expect_delay("mark to reset", host->mark_time, host->reset_time, 5, 5.15);
}

static void a_dead_node_is_found_among_many_in_use() {
    AUTO_SIMULATION simulation = simulation_new(draw_host_count(200, 1000), 3);
    add_clients(simulation, CLIENT_POOLED, simulation->hosts.count);
    simulation_start(simulation, 1);
    struct host *host = draw_host(simulation);
    host->is_down = true;
    usec fault_time = simulation->now;
    run_until_set(simulation, &host->mark_time, 20 * SECOND);
    expect_delay("power loss to mark", fault_time, host->mark_time, 0.95, 3.5);
}

static void waiting_clients_are_reset_after_another_sign() {
    AUTO_SIMULATION simulation = start_cluster(CLIENT_WAITING);
    struct host *host = &simulation->hosts.items[0];
    host->is_down = true;
    simulation_run(simulation, (usec)random_between(0, MINUTE));
    expect_that(!host->mark_time, "the node was marked on failed probes alone");
    usec sign_time = simulation->now;
    unsigned sign = random_under(3);
    if (sign == 0) {
        host->has_endpoints = false;
        detector_record_evidence(&simulation->detector, host->peer, EVIDENCE_UNREADY, sign_time);
    } else if (sign == 1) {
        host->is_route_missing = true;
    } else {
        host->pool = POOL_SENDING;
    }
    static const char *const names[] = {"unready to reset", "missing route to reset",
                                        "first send to reset"};
    run_until_set(simulation, &host->reset_time, 20 * SECOND);
    expect_delay(names[sign], sign_time, host->reset_time, 5, 7.9);
}

/* Powers off `percent` of the racks, which are groups of `rack_size` consecutive hosts. */
static void fail_racks(struct simulation *simulation, unsigned percent, unsigned rack_size) {
    unsigned rack_count = (simulation->hosts.count + rack_size - 1) / rack_size;
    unsigned remaining_count = rack_count * percent / 100;
    bool is_rack_down = false;
    for (unsigned i = 0; i < simulation->hosts.count; i++) {
        if (i % rack_size == 0) {
            is_rack_down = random_under(rack_count - i / rack_size) < remaining_count;
            if (is_rack_down)
                remaining_count--;
        }
        simulation->hosts.items[i].is_down = is_rack_down;
    }
}

static void a_correlated_outage_is_excluded_and_reset() {
    AUTO_SIMULATION simulation = simulation_new(999, 1 + 2 * random_under(2));
    enum client_kind kind = random_under(CLIENT_WAITING);
    unsigned used_count = random_chance(0.5) ? 10 : 999;
    unsigned percent = 10 + 20 * random_under(3);
    add_clients(simulation, kind, used_count);
    simulation->connect_rate = 100;
    simulation_start(simulation, 1);
    fail_racks(simulation, percent, random_chance(0.5) ? 1 : 20);
    usec fault_time = simulation->now, last_mark_time = simulation->now, last_reset_time = 0;
    simulation_run(simulation, 10 * SECOND);
    FOR_EACH_HOST(host, simulation) {
        if (!host->is_down || (!host->gets_connects && host->pool == POOL_NONE))
            continue;
        usec mark_time = host->mark_time ? host->mark_time : NEVER;
        usec reset_time = host->reset_time ? host->reset_time : NEVER;
        last_mark_time = mark_time > last_mark_time ? mark_time : last_mark_time;
        last_reset_time = reset_time > last_reset_time ? reset_time : last_reset_time;
    }
    AUTO_FREE char *name =
        format_string("%s, %u in use, %u%% fail: last mark",
                      kind == CLIENT_POOLED ? "pooled" : "per request", used_count, percent);
    expect_delay(name, fault_time, last_mark_time, 0, 3.1);
    if (kind == CLIENT_POOLED && last_reset_time)
        expect_delay("pooled: last reset", fault_time, last_reset_time, 5, 8);
    expect_that(simulation->shift_count == 0, "a zone was shifted");
}

static void idle_dead_nodes_are_excluded_in_a_correlated_outage() {
    unsigned host_count = draw_host_count(20, 4999);
    AUTO_SIMULATION simulation = simulation_new(host_count, 1 + random_under(MAX_ZONE_COUNT));
    simulation_start(simulation, 1);
    fail_racks(simulation, 20 + random_under(31), 1);
    unsigned used_count = 0;
    FOR_EACH_HOST(host, simulation) {
        if (host->is_down && used_count < OUTAGE_PEER_COUNT) {
            host->pool = POOL_SENDING;
            host->peer->is_in_use = true;
            used_count++;
        }
    }
    usec fault_time = simulation->now;
    simulation_run(simulation, 20 * SECOND);
    FOR_EACH_HOST(host, simulation)
        if (host->is_down)
            expect_delay(host_count > 1000 ? "idle node, over 1,000 nodes: mark"
                                           : "idle node, up to 1,000 nodes: mark",
                         fault_time, host->mark_time, 0.95, host_count > 1000 ? 15 : 5);
}

static void a_dead_zone_is_shifted_and_restored() {
    unsigned host_count = draw_host_count(3, 1000);
    AUTO_SIMULATION simulation = simulation_new(host_count, 3);
    double extra_ratio = random_between(0, 0.55); /* up to 70% of the nodes */
    for (size_t i = 3; i < host_count; i++)
        if (random_chance(extra_ratio))
            simulation->hosts.items[i].zone = 1;
    enum client_kind kind = random_under(CLIENT_WAITING);
    add_clients(simulation, kind, host_count);
    simulation->connect_rate = 100;
    simulation_start(simulation, random_under(3));
    FOR_EACH_HOST(host, simulation)
        host->is_down = host->zone == 1;
    usec fault_time = simulation->now;
    simulation_run(simulation, 12 * SECOND);
    expect_delay(kind == CLIENT_POOLED ? "pooled: power loss to shift"
                                       : "per request: power loss to shift",
                 fault_time, simulation->shift_start_time, 0.95, 3);
    /* Each of them takes one of the 10 Events that the agent may post in a burst. */
    expect_that(simulation->marks_before_shift < 10, "%u marks preceded the shift",
                simulation->marks_before_shift);
    FOR_EACH_HOST(host, simulation) {
        if (host->is_down && kind == CLIENT_POOLED)
            expect_delay("pooled: power loss to reset", fault_time, host->reset_time, 5, 8);
        expect_that(!host->is_down || host->mark_time, "a dead node was not marked");
        host->is_down = false;
    }
    simulation_run(simulation, 25 * SECOND);
    expect_that(simulation->shift_count == 1 && simulation->shift_end_time,
                "%u shifts began, and none or not all ended", simulation->shift_count);
    FOR_EACH_HOST(host, simulation)
        expect_that(host->peer->state == PEER_REACHABLE, "a node was not restored");
}

static void a_dead_zone_is_shifted_despite_idle_and_unmonitored_nodes() {
    AUTO_SIMULATION simulation = simulation_new(3 * draw_host_count(8, 1600), 3);
    double endpoint_ratio = random_between(0, 1);
    for (size_t i = 12; i < simulation->hosts.count; i++)
        simulation->hosts.items[i].has_endpoints = random_chance(endpoint_ratio);
    struct host *hosts = simulation->hosts.items;
    hosts[1].pool = hosts[4].pool = POOL_SENDING;
    hosts[7].drops_probes = true;
    simulation_start(simulation, 1);
    FOR_EACH_HOST(host, simulation)
        host->is_down = host->zone == 1;
    usec fault_time = simulation->now;
    simulation_run(simulation, 15 * SECOND);
    expect_delay("two nodes in use: power loss to shift", fault_time, simulation->shift_start_time,
                 1, 4);
    expect_that(simulation->shift_count == 1 && !simulation->shift_end_time, "the shift flapped");
}

static void one_sending_connection_releases_the_waiting_clients_of_its_zone() {
    AUTO_SIMULATION simulation = simulation_new(3 * draw_host_count(2, 300), 3);
    add_clients(simulation, CLIENT_WAITING, 1 + random_under(simulation->hosts.count));
    simulation->hosts.items[1].pool = POOL_SENDING;
    simulation_start(simulation, 1);
    FOR_EACH_HOST(host, simulation)
        host->is_down = host->zone == 1;
    usec fault_time = simulation->now;
    simulation_run(simulation, 15 * SECOND);
    FOR_EACH_HOST(host, simulation)
        if (host->is_down && host->pool != POOL_NONE)
            expect_delay("one sender: power loss to reset", fault_time, host->reset_time, 5, 8);
}

static void a_node_that_fails_again_during_its_hold_down_is_reset() {
    AUTO_SIMULATION simulation = start_cluster(CLIENT_POOLED);
    struct host *host = &simulation->hosts.items[0];
    host->is_down = true;
    run_until_set(simulation, &host->mark_time, 10 * SECOND);
    host->is_down = false;
    host->pool = POOL_WAITING;
    simulation_run(simulation, (usec)random_between(1.5 * SECOND, 6 * SECOND));
    host->is_down = true;
    usec fault_time = simulation->now;
    run_until_set(simulation, &host->reset_time, 20 * SECOND);
    expect_delay("second failure to reset", fault_time, host->reset_time, 5, 8);
}

static void two_dead_zones_are_marked_but_not_shifted() {
    AUTO_SIMULATION simulation = simulation_new(3 * draw_host_count(2, 30), 3);
    add_clients(simulation, CLIENT_POOLED, simulation->hosts.count);
    simulation_start(simulation, 1);
    FOR_EACH_HOST(host, simulation)
        host->is_down = host->zone != 0;
    simulation_run(simulation, 20 * SECOND);
    expect_that(simulation->reset_count == simulation->hosts.count / 3 * 2,
                "%u of %u nodes were reset", simulation->reset_count, simulation->hosts.count);
    expect_that(!simulation->detector.shifted_zone &&
                    simulation->detector.suppression == SUPPRESSION_SEVERAL_ZONES,
                "the suppression is %s", suppression_to_string(simulation->detector.suppression));
}

static void a_degraded_zone_is_shifted_and_restored() {
    AUTO_SIMULATION simulation = simulation_new(3 * draw_host_count(2, 300), 3);
    add_clients(simulation, CLIENT_PER_REQUEST, simulation->hosts.count);
    simulation->connect_rate = 100;
    simulation_start(simulation, 1);
    FOR_EACH_HOST(host, simulation)
        host->loss_ratio = host->zone == 2 ? 0.3 : 0.01;
    usec fault_time = simulation->now;
    simulation_run(simulation, 40 * SECOND);
    expect_delay("30% loss to shift", fault_time, simulation->shift_start_time, 1, 30);
    expect_that(simulation->shift_count == 1 && !simulation->shift_end_time, "the shift flapped");
    FOR_EACH_HOST(host, simulation)
        host->loss_ratio = 0;
    simulation_run(simulation, 30 * SECOND);
    expect_that(!simulation->detector.shifted_zone, "the shift did not end");
}

static void a_dead_node_is_marked_despite_low_loss() {
    AUTO_SIMULATION simulation = start_cluster(CLIENT_POOLED);
    FOR_EACH_HOST(host, simulation)
        host->loss_ratio = 0.02;
    simulation_run(simulation, 5 * SECOND);
    struct host *host = &simulation->hosts.items[0];
    host->is_down = true;
    usec fault_time = simulation->now;
    run_until_set(simulation, &host->reset_time, 20 * SECOND);
    expect_delay("power loss to reset at 2% loss", fault_time, host->reset_time, 5, 10);
}

static void a_dead_node_is_marked_among_nodes_that_limit_their_answers() {
    AUTO_SIMULATION simulation = simulation_new(draw_host_count(90, 1000), 3);
    FOR_EACH_HOST(other, simulation)
        other->limits_probe_answers = true;
    struct host *host = draw_host(simulation);
    host->pool = POOL_SENDING;
    simulation_start(simulation, 1);
    host->is_down = true;
    usec fault_time = simulation->now;
    run_until_set(simulation, &host->reset_time, 30 * SECOND);
    expect_delay("power loss to reset with rate limits", fault_time, host->reset_time, 5, 8);
}

static void a_dead_node_in_a_lossy_zone_is_marked() {
    AUTO_SIMULATION simulation = simulation_new(draw_host_count(6, 1000), 3);
    struct host *host = &simulation->hosts.items[1];
    host->pool = POOL_SENDING;
    simulation_start(simulation, 1);
    FOR_EACH_HOST(other, simulation)
        other->loss_ratio = other->zone == host->zone ? 0.3 : 0;
    simulation_run(simulation, 10 * SECOND);
    host->is_down = true;
    usec fault_time = simulation->now;
    run_until_set(simulation, &host->reset_time, MINUTE);
    expect_delay("power loss to mark at 30% loss", fault_time, host->mark_time, 1, 15);
    expect_delay("power loss to reset at 30% loss", fault_time, host->reset_time, 5, 40);
}

static void a_restored_peer_is_reset_after_the_delay() {
    AUTO_SIMULATION simulation = start_cluster(CLIENT_WAITING);
    struct host *host = &simulation->hosts.items[0];
    usec delay = (usec)random_under(4) * 5 * SECOND, start_time = simulation->now;
    simulation->detector.settings.reset_delay = delay;
    host->is_down = true;
    simulation_register_host(simulation, host);
    detector_restore_peer(host->peer, true, start_time);
    run_until_set(simulation, &host->reset_time, 20 * SECOND);
    if (delay == 0)
        expect_that(!host->reset_time, "a reset_delay of 0 caused a reset");
    else
        expect_delay("reset after its due time", start_time + delay, host->reset_time, 0, 0.2);
}

/* A running cluster of 9 nodes, whose first host has just been marked. */
static struct simulation *start_cluster_with_mark() {
    struct simulation *simulation = simulation_new(9, 3);
    add_clients(simulation, CLIENT_PER_REQUEST, 9);
    simulation->connect_rate = 100;
    simulation_start(simulation, 1);
    simulation->hosts.items[0].is_down = true;
    run_until_set(simulation, &simulation->hosts.items[0].mark_time, 10 * SECOND);
    return simulation;
}

static void the_hold_down_period_doubles_with_each_flap() {
    AUTO_SIMULATION simulation = start_cluster_with_mark();
    struct host *host = &simulation->hosts.items[0];
    for (int flap_count = 0; flap_count < 7; flap_count++) {
        host->is_down = false;
        host->restore_time = 0;
        usec recovery_time = simulation->now;
        run_until_set(simulation, &host->restore_time, 10 * MINUTE);
        double period = fmin(10 << flap_count, 300);
        expect_delay("hold-down", recovery_time, host->restore_time, period, 1.5 * period + 2);
        host->is_down = true;
        simulation_run(simulation, 5 * SECOND);
    }
}

static void a_node_that_recovers_behind_a_firewall_becomes_unmonitored() {
    AUTO_SIMULATION simulation = start_cluster_with_mark();
    struct host *host = &simulation->hosts.items[0];
    /* The inspection before the reset finds an early recovery, and a half-open retry a late one. */
    bool is_early = random_chance(0.5);
    simulation_run(simulation, is_early ? SECOND : MINUTE);
    host->is_down = false;
    host->drops_probes = true;
    simulation_run(simulation, is_early ? 25 * SECOND : 15 * MINUTE);
    expect_that(host->peer->state == PEER_UNMONITORED && simulation->mark_count == 1,
                "its state is %d after %u marks", host->peer->state, simulation->mark_count);
}

static void the_threshold_and_timeout_set_a_minimum_duration() {
    AUTO_SIMULATION simulation = start_cluster(CLIENT_POOLED);
    struct probe_settings *settings = &simulation->detector.settings;
    settings->failure_threshold = 1 + random_under(12);
    settings->timeout = (1 + (usec)random_under(20)) * DETECTOR_TICK;
    struct host *host = &simulation->hosts.items[0];
    host->is_down = true;
    usec deadline = simulation->now + settings->failure_threshold * settings->timeout;
    run_until_set(simulation, &host->mark_time, MINUTE);
    expect_delay("mark after threshold times timeout", deadline, host->mark_time, 0,
                 2.5 + 3 * usec_to_seconds(settings->timeout));
}

int main(int argc, char **argv) {
    static const struct property properties[] = {
        PROPERTY(a_dead_node_is_marked_after_a_failed_connect_and_restored, 8),
        PROPERTY(pooled_connections_to_a_dead_node_are_reset, 8),
        PROPERTY(a_dead_node_is_found_among_many_in_use, 4),
        PROPERTY(waiting_clients_are_reset_after_another_sign, 8),
        PROPERTY(a_correlated_outage_is_excluded_and_reset, 8),
        PROPERTY(idle_dead_nodes_are_excluded_in_a_correlated_outage, 4),
        PROPERTY(a_dead_zone_is_shifted_and_restored, 8),
        PROPERTY(a_dead_zone_is_shifted_despite_idle_and_unmonitored_nodes, 4),
        PROPERTY(one_sending_connection_releases_the_waiting_clients_of_its_zone, 8),
        PROPERTY(a_node_that_fails_again_during_its_hold_down_is_reset, 8),
        PROPERTY(two_dead_zones_are_marked_but_not_shifted, 4),
        PROPERTY(a_degraded_zone_is_shifted_and_restored, 4),
        PROPERTY(a_dead_node_is_marked_despite_low_loss, 4),
        PROPERTY(a_dead_node_is_marked_among_nodes_that_limit_their_answers, 4),
        PROPERTY(a_dead_node_in_a_lossy_zone_is_marked, 4),
        PROPERTY(a_restored_peer_is_reset_after_the_delay, 8),
        PROPERTY(the_hold_down_period_doubles_with_each_flap, 1),
        PROPERTY(a_node_that_recovers_behind_a_firewall_becomes_unmonitored, 4),
        PROPERTY(the_threshold_and_timeout_set_a_minimum_duration, 8),
    };
    return run_properties(properties, COUNT_OF(properties), argc, argv);
}
