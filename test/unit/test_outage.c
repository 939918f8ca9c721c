/* The controller's outage decisions, on a simulated cluster and clock. */
#include "support.h"

#include "controller/reconcilers.h"
#include "outage/agent_reports.h"
#include "outage/outage_policy.h"
#include "outage/poll_schedule.h"
#include "outage/reachability.h"

#include <stdio.h>

constexpr usec TICK = 100 * MILLISECOND;
/* The longest first hold-down period, and the time to notice a recovery. */
constexpr usec RECOVERY_TIME = 17 * SECOND;

struct simulated_node {
    char name[16];
    char zone[2];
    unsigned loss_percent; /* of the controller's probes */
    bool drops_probe_port;
    bool is_reported; /* by the agents with `has_traffic` */
    bool has_traffic;
};

struct lost_probe {
    const char *node_name;
    usec send_time;
};

struct simulation {
    struct cluster *cluster;
    VECTOR(struct simulated_node) nodes; /* the node nI has the index I */
    const char *reported_zone;
    bool reports_degradation;
    usec now;
    VECTOR(struct lost_probe) lost_probes;
    unsigned probe_count, poll_count;
    struct observations observations;
    struct poll_schedule schedule;
    struct outage_policy policy;
};

static void put_node(struct simulation *simulation, unsigned index, bool is_ready) {
    const struct simulated_node *node = &simulation->nodes.items[index];
    struct node_info info = {.zone = zone_acquire(simulation->cluster, node->zone),
                             .is_ready = is_ready};
    PUSH(info.addresses, (struct address){});
    cluster_put_node(simulation->cluster, node->name, &info);
}

static void start_leader(struct simulation *simulation) {
    outage_policy_release(&simulation->policy);
    observations_release(&simulation->observations);
    simulation->observations = (struct observations){};
    simulation->lost_probes.count = 0;
    observations_update_nodes(&simulation->observations, simulation->cluster, simulation->now);
    outage_policy_init(&simulation->policy, &simulation->observations,
                       outage_find_shift(simulation->cluster), (unsigned short)random_under(1000),
                       simulation->now);
}

static void release_simulation(struct simulation *simulation) {
    outage_policy_release(&simulation->policy);
    observations_release(&simulation->observations);
    cluster_free(simulation->cluster);
    RELEASE(simulation->nodes);
    RELEASE(simulation->lost_probes);
}

static struct simulated_node *get_node(const struct simulation *simulation, const char *name) {
    return &simulation->nodes.items[strtoul(name + 1, nullptr, 10)];
}

static void exchange_probes(struct simulation *simulation) {
    usec now = simulation->now;
    uint32_t pending_count = 0;
    FOR_EACH(probe, simulation->lost_probes) {
        if (now - probe->send_time < OUTAGE_PROBE_TIMEOUT)
            simulation->lost_probes.items[pending_count++] = *probe;
        else
            reachability_record_result(&simulation->observations, probe->node_name,
                                       probe->send_time, false, now);
    }
    simulation->lost_probes.count = pending_count;
    observed_node_vector due = {};
    reachability_schedule_probes(&simulation->observations, now, 400 - pending_count, &due);
    simulation->probe_count += due.count;
    FOR_EACH(entry, due) {
        const struct simulated_node *node = get_node(simulation, (*entry)->target.name);
        if (random_under(100) < node->loss_percent ||
            (node->drops_probe_port && !(*entry)->probes.uses_health_port))
            PUSH(simulation->lost_probes,
                 (struct lost_probe){.node_name = node->name, .send_time = now});
        else
            reachability_record_result(&simulation->observations, node->name, now, true, now);
    }
    RELEASE(due);
}

static void exchange_polls(struct simulation *simulation) {
    observed_node_vector due = {};
    poll_schedule_select(&simulation->schedule, &simulation->observations, simulation->now, 128,
                         &due);
    simulation->poll_count += due.count;
    FOR_EACH(entry, due) {
        const struct simulated_node *agent = get_node(simulation, (*entry)->target.name);
        if (!agent->has_traffic || agent->loss_percent == 100)
            continue;
        struct agent_outages outages = {.zone = simulation->reported_zone,
                                        .is_degraded = simulation->reports_degradation};
        FOR_EACH(node, simulation->nodes)
            if (node->is_reported)
                PUSH(outages.nodes, node->name);
        agent_reports_record(&simulation->observations, agent->name, &outages, simulation->now);
        RELEASE(outages.nodes);
    }
    RELEASE(due);
}

static void run_for(struct simulation *simulation, usec duration) {
    observations_update_nodes(&simulation->observations, simulation->cluster, simulation->now);
    for (usec end_time = simulation->now + duration; simulation->now < end_time;) {
        simulation->now += TICK;
        if (simulation->now % (10 * SECOND) == 0)
            observations_update_nodes(&simulation->observations, simulation->cluster,
                                      simulation->now);
        exchange_probes(simulation);
        exchange_polls(simulation);
        outage_policy_evaluate(&simulation->policy, &simulation->observations, simulation->now);
    }
}

/* The zones "a", "b", ... have `zone_size` consecutive nodes each. n0 and n1 have traffic. */
static void start_simulation(struct simulation *simulation, unsigned zone_count,
                             unsigned zone_size) {
    *simulation = (struct simulation){.cluster = cluster_new(nullptr), .now = HOUR};
    for (unsigned index = 0; index < zone_count * zone_size; index++) {
        struct simulated_node node = {.zone = {(char)('a' + index / zone_size)},
                                      .has_traffic = index < 2};
        snprintf(node.name, sizeof(node.name), "n%u", index);
        PUSH(simulation->nodes, node);
        put_node(simulation, index, true);
    }
    start_leader(simulation);
    run_for(simulation, 3 * SECOND);
}

#define SIMULATION(name, zone_count, zone_size)                                                    \
    AUTO(release_simulation) struct simulation name;                                               \
    start_simulation(&name, zone_count, zone_size)

static void set_zone_loss(struct simulation *simulation, const char *zone, unsigned percent) {
    FOR_EACH(node, simulation->nodes)
        if (strings_equal(node->zone, zone))
            node->loss_percent = percent;
}

static void fail_zone(struct simulation *simulation, const char *zone) {
    set_zone_loss(simulation, zone, 100);
    simulation->reported_zone = zone;
}

static void set_node_failed(struct simulation *simulation, unsigned index, bool is_failed) {
    simulation->nodes.items[index].loss_percent = is_failed ? 100 : 0;
    simulation->nodes.items[index].is_reported = is_failed;
}

/* Runs for `duration`, and compares the published zone or nodes with `expected`. */
#define assert_target_after(simulation, duration, expected)                                        \
    do {                                                                                           \
        run_for(simulation, duration);                                                             \
        AUTO_FREE char *nodes = strings_join(&(simulation)->policy.report.nodes, ",");             \
        assert_string_equal(string_or_default((simulation)->policy.report.zone, nodes), expected); \
    } while (false)

static void test_zone_needs_two_reporters_and_failed_probes(void **state) {
    SIMULATION(simulation, 3, 4);
    simulation.reported_zone = "b";
    assert_target_after(&simulation, MINUTE, "");
    FOR_EACH(node, simulation.nodes)
        node->drops_probe_port = strings_equal(node->zone, "b");
    assert_target_after(&simulation, MINUTE, "");
    simulation.nodes.items[1].has_traffic = false;
    run_for(&simulation, REPORT_LIFETIME);
    fail_zone(&simulation, "b");
    assert_target_after(&simulation, MINUTE, "");
    simulation.nodes.items[1].has_traffic = true;
    assert_target_after(&simulation, 3 * SECOND, "b");
    assert_false(simulation.policy.report.is_degraded);
}

static void test_hold_down_doubles_after_a_flap(void **state) {
    SIMULATION(simulation, 3, 4);
    for (usec period = OUTAGE_HOLD_DOWN_PERIOD; period <= 40 * SECOND; period *= 2) {
        fail_zone(&simulation, "b");
        assert_target_after(&simulation, 3 * SECOND, "b");
        set_zone_loss(&simulation, "b", 0);
        assert_target_after(&simulation, period, "b");
        assert_int_equal(simulation.policy.report.state, OUTAGE_RECOVERING);
        assert_target_after(&simulation, period / 2 + 2 * SECOND, "");
    }
}

static void test_outage_outlasts_its_reports_for_a_limited_time(void **state) {
    SIMULATION(simulation, 3, 2);
    fail_zone(&simulation, "b");
    assert_target_after(&simulation, 3 * SECOND, "b");
    simulation.reported_zone = nullptr;
    assert_target_after(&simulation, UNREPORTED_OUTAGE_LIMIT - MINUTE, "b");
    assert_target_after(&simulation, 2 * MINUTE, "");

    fail_zone(&simulation, "b");
    assert_target_after(&simulation, 3 * SECOND, "b");
    simulation.reported_zone = nullptr;
    put_node(&simulation, 2, false);
    put_node(&simulation, 3, false);
    assert_target_after(&simulation, ZONE_RETIREMENT_DELAY - MINUTE, "b");
    assert_target_after(&simulation, 2 * MINUTE, "");
}

static void test_two_zones_and_minority_partitions_publish_nothing(void **state) {
    for (unsigned zone_count = 3; zone_count <= 7; zone_count += 2) {
        SIMULATION(simulation, zone_count, 3);
        fail_zone(&simulation, "b");
        set_zone_loss(&simulation, "c", 100);
        assert_target_after(&simulation, MINUTE, "");
        assert_non_null(simulation.policy.report.warning);
    }
    /* Every other zone still has one node on the controller's side. */
    SIMULATION(simulation, 3, 6);
    fail_zone(&simulation, "b");
    for (unsigned index = 2; index < 17; index++)
        simulation.nodes.items[index].loss_percent = 100;
    assert_target_after(&simulation, MINUTE, "");
}

static void test_degraded_zone(void **state) {
    SIMULATION(simulation, 3, 4);
    simulation.reported_zone = "b";
    simulation.reports_degradation = true;
    simulation.nodes.items[4].loss_percent = 50;
    assert_target_after(&simulation, MINUTE, "");
    set_zone_loss(&simulation, "b", 30);
    assert_target_after(&simulation, 6 * SECOND, "b");
    assert_target_after(&simulation, 2 * MINUTE, "b");
    assert_true(simulation.policy.report.is_degraded);
    set_zone_loss(&simulation, "b", 0);
    assert_target_after(&simulation, 10 * SECOND + RECOVERY_TIME, "");

    set_zone_loss(&simulation, "b", 30);
    assert_target_after(&simulation, 6 * SECOND, "b");
    set_zone_loss(&simulation, "b", 100);
    simulation.reports_degradation = false;
    assert_target_after(&simulation, 4 * SECOND, "b");
    assert_false(simulation.policy.report.is_degraded);
}

static void test_nodes_are_limited_to_a_third(void **state) {
    SIMULATION(simulation, 3, 4);
    static const unsigned indexes[] = {2, 4, 5, 8, 9};
    FOR_EACH_IN(index, indexes, COUNT_OF(indexes))
        set_node_failed(&simulation, *index, true);
    assert_target_after(&simulation, MINUTE, "");
    set_node_failed(&simulation, 9, false);
    assert_target_after(&simulation, 3 * SECOND, "n2,n4,n5,n8");
    set_node_failed(&simulation, 9, true);
    assert_target_after(&simulation, MINUTE, "n2,n4,n5,n8");
}

static void test_nodes_leave_when_recovered_deleted_or_unready(void **state) {
    SIMULATION(simulation, 3, 4);
    for (unsigned index = 4; index < 7; index++)
        set_node_failed(&simulation, index, true);
    assert_target_after(&simulation, 3 * SECOND, "n4,n5,n6");
    set_node_failed(&simulation, 4, false);
    assert_target_after(&simulation, RECOVERY_TIME, "n5,n6");
    cluster_remove(simulation.cluster, KIND_NODE, "n5");
    assert_target_after(&simulation, SECOND, "n6");
    put_node(&simulation, 6, false);
    assert_target_after(&simulation, NODE_RETIREMENT_DELAY - SECOND, "n6");
    assert_target_after(&simulation, MINUTE, "");
}

static void test_node_list_changes_are_rate_limited(void **state) {
    SIMULATION(simulation, 3, 16);
    unsigned change_count = 0;
    for (unsigned step = 0; step < 15; step++) {
        size_t previous_count = simulation.policy.report.nodes.count;
        set_node_failed(&simulation, 2 + 3 * step, true);
        run_for(&simulation, SECOND);
        if (simulation.policy.report.nodes.count != previous_count)
            change_count++;
    }
    assert_in_range(change_count, 1, 4);
    run_for(&simulation, 15 * SECOND);
    assert_int_equal(simulation.policy.report.nodes.count, 15);
}

static void put_shift(struct cluster *cluster, const char *name, const char *source,
                      const char *spec, usec expiry_time) {
    assert_int_equal(put_yaml(cluster, KIND_SHIFT,
                              "{metadata: {name: %s, resourceVersion: '1', labels: {" SOURCE_LABEL
                              ": %s}}, spec: {type: Autoshift, %s, expiresAt: '%s'}}",
                              name, source, spec, timestamp_to_string(expiry_time).text),
                     0);
}

static void test_new_leader_adopts_the_shift(void **state) {
    SIMULATION(simulation, 3, 4);
    put_shift(simulation.cluster, OUTAGE_SHIFT_NAME, OUTAGE_SHIFT_SOURCE, "zone: b", HOUR);
    set_zone_loss(&simulation, "b", 100);
    start_leader(&simulation);
    assert_int_equal(simulation.policy.report.state, OUTAGE_UNVERIFIED);
    assert_target_after(&simulation, MINUTE, "b");
    assert_int_equal(simulation.policy.report.state, OUTAGE_ACTIVE);
    set_zone_loss(&simulation, "c", 100);
    assert_target_after(&simulation, MINUTE, "b");
    assert_int_equal(simulation.policy.report.state, OUTAGE_UNVERIFIED);

    set_zone_loss(&simulation, "b", 0);
    set_zone_loss(&simulation, "c", 0);
    put_shift(simulation.cluster, OUTAGE_SHIFT_NAME, OUTAGE_SHIFT_SOURCE, "nodes: [n4, n8]", HOUR);
    simulation.nodes.items[8].loss_percent = 100;
    start_leader(&simulation);
    assert_target_after(&simulation, 5 * SECOND, "n4,n8");
    assert_target_after(&simulation, RECOVERY_TIME, "n8");
}

static void test_cost_and_latency_with_5000_nodes(void **state) {
    SIMULATION(simulation, 3, 1667);
    simulation.probe_count = 0;
    simulation.poll_count = 0;
    run_for(&simulation, 10 * SECOND);
    assert_in_range(simulation.probe_count, 1, 480);
    assert_in_range(simulation.poll_count, 1, 51);
    /* Two reporters among 3,334 agents. */
    fail_zone(&simulation, "b");
    assert_target_after(&simulation, 6500 * MILLISECOND, "b");
}

/* Whatever begins to be published has failed, and is reported by two agents. */
static void test_random_faults(void **state) {
    unsigned publication_count = 0;
    for (unsigned seed = 0; seed < 150; seed++) {
        random_seed(seed);
        SIMULATION(simulation, 2 + random_under(3), 2 + random_under(8));
        unsigned failure_percent = random_under(2) ? random_under(60) : 0;
        unsigned reporter_count = 0;
        unsigned failed_count = 0;
        bool is_zone_b_failed = random_under(3) == 0;
        simulation.reported_zone = random_under(2) ? "b" : nullptr;
        FOR_EACH(node, simulation.nodes) {
            bool is_failed = random_under(100) < failure_percent ||
                             (is_zone_b_failed && strings_equal(node->zone, "b"));
            node->loss_percent = is_failed ? 100 : 0;
            node->drops_probe_port = random_under(10) == 0;
            node->is_reported = random_under(100) < (is_failed ? 90 : 10);
            node->has_traffic = random_under(3) == 0;
            if (is_failed)
                failed_count++;
            else if (node->has_traffic)
                reporter_count++;
        }
        const struct outage_report *report = &simulation.policy.report;
        for (unsigned second = 0; second < 15; second++) {
            run_for(&simulation, SECOND);
            if (report->state == OUTAGE_NONE)
                continue;
            assert_true(reporter_count >= 2);
            assert_true((report->zone ? 2 : 3) * failed_count <= simulation.nodes.count);
            FOR_EACH(node, simulation.nodes)
                if (strings_equal(node->zone, report->zone) ||
                    strings_contain(&report->nodes, node->name))
                    assert_int_equal(node->loss_percent, 100);
        }
        if (report->state != OUTAGE_NONE)
            publication_count++;
        FOR_EACH(node, simulation.nodes)
            node->loss_percent = 0;
        assert_target_after(&simulation, RECOVERY_TIME, "");
    }
    assert_in_range(publication_count, 20, 130);
}

/* The verb and the spec of the reconciler's write at the time HOUR, or "none". */
static char *describe_write(const struct cluster *cluster, const struct outage_report *report) {
    static const char *const verbs[] = {
        [WRITE_CREATE] = "create", [WRITE_PATCH] = "patch", [WRITE_DELETE] = "delete"};
    struct controller_model model = {.cluster = cluster, .now = HOUR, .outage_report = report};
    AUTO(api_write_release) struct api_write write = {};
    if (!outage_reconciler.build_write(&model, OUTAGE_SHIFT_NAME, &write))
        return copy_string("none");
    return format_string("%s %s", verbs[write.verb],
                         document_to_json(document_get(write.body, "spec")));
}

#define assert_write_contains(cluster, report, expected)                                           \
    do {                                                                                           \
        AUTO_FREE char *description = describe_write(cluster, report);                             \
        if (!strstr(description, expected))                                                        \
            fail_msg("expected %s in: %s", expected, description);                                 \
    } while (false)

static void test_shift_writes(void **state) {
    struct cluster *cluster = cluster_new(nullptr);
    struct outage_report report = {.state = OUTAGE_RECOVERING, .zone = (char[]){"b"}};
    assert_write_contains(cluster, &report, "none");
    report.state = OUTAGE_ACTIVE;
    assert_write_contains(cluster, &report, "create");
    put_shift(cluster, OUTAGE_SHIFT_NAME, "other", "zone: c", HOUR + MINUTE);
    assert_write_contains(cluster, &report, "none");
    assert_write_contains(cluster, nullptr, "none");

    put_shift(cluster, OUTAGE_SHIFT_NAME, OUTAGE_SHIFT_SOURCE, "nodes: [n1]", HOUR + 5 * MINUTE);
    assert_write_contains(cluster, &report, "patch {\"zone\":\"b\",\"nodes\":null");
    put_shift(cluster, OUTAGE_SHIFT_NAME, OUTAGE_SHIFT_SOURCE, "zone: b", HOUR + 241 * SECOND);
    assert_write_contains(cluster, &report, "none");
    put_shift(cluster, OUTAGE_SHIFT_NAME, OUTAGE_SHIFT_SOURCE, "zone: b", HOUR + 4 * MINUTE);
    assert_write_contains(cluster, &report, "patch {\"expiresAt\":\"1970-01-01T01:05:00Z\"}");
    assert_write_contains(cluster, &(struct outage_report){.state = OUTAGE_UNVERIFIED}, "none");
    assert_write_contains(cluster, &(struct outage_report){.state = OUTAGE_NONE}, "delete");
    assert_write_contains(cluster, nullptr, "delete");

    report.is_degraded = true;
    assert_write_contains(cluster, &report, "\"minRemainingPercent\":33");
    put_shift(cluster, "arc-c", "arc", "zone: c", 2 * HOUR);
    assert_write_contains(cluster, &report, "delete");
    report.is_degraded = false;
    assert_write_contains(cluster, &report, "patch");
    cluster_free(cluster);
}

static int seed_generator(void **state) {
    random_seed(1);
    return 0;
}

#define SEEDED_TEST(function) cmocka_unit_test_setup(function, seed_generator)

int main() {
    const struct CMUnitTest tests[] = {
        SEEDED_TEST(test_zone_needs_two_reporters_and_failed_probes),
        SEEDED_TEST(test_hold_down_doubles_after_a_flap),
        SEEDED_TEST(test_outage_outlasts_its_reports_for_a_limited_time),
        SEEDED_TEST(test_two_zones_and_minority_partitions_publish_nothing),
        SEEDED_TEST(test_degraded_zone),
        SEEDED_TEST(test_nodes_are_limited_to_a_third),
        SEEDED_TEST(test_nodes_leave_when_recovered_deleted_or_unready),
        SEEDED_TEST(test_node_list_changes_are_rate_limited),
        SEEDED_TEST(test_new_leader_adopts_the_shift),
        SEEDED_TEST(test_cost_and_latency_with_5000_nodes),
        SEEDED_TEST(test_random_faults),
        SEEDED_TEST(test_shift_writes),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
