/* Which flows and affinity entries end, and whether a change schedules the pass that ends them. */
#include "support.h"

#include "dataplane/table_diff.h"

struct fixture {
    struct pipeline pipeline;
    struct table table;
};

static const address_vector no_addresses;

static enum stale_state sync_table(struct fixture *fixture) {
    AUTO(plan_update_release)
    struct plan_update update = pipeline_compute_plans(&fixture->pipeline);
    AUTO(table_delta_release) struct table_delta delta = table_diff(&fixture->table, &update);
    return delta.stale;
}

static void open_fixture(struct fixture *fixture) {
    pipeline_init(&fixture->pipeline);
    table_init(&fixture->table, IPV4);
    fixture->table.needs_full_sync = false;
}

static void close_fixture(struct fixture *fixture) {
    table_release(&fixture->table);
    pipeline_release(&fixture->pipeline);
}

static struct address parse_address(const char *text) {
    struct address address;
    assert_int_equal(address_parse(text, &address), 0);
    return address;
}

#define PORTS                                                                                      \
    "[{name: t, port: 80}, {name: u, port: 80, protocol: UDP}, {name: s, port: 80, protocol: "     \
    "SCTP}]"
#define SUBJECT(fields) "{addresses: [10.0.0.1], zone: a, " fields "}"
#define REMOTE SUBJECT("nodeName: n1")
#define SIBLING ", {addresses: [10.0.0.2], zone: b, nodeName: n2}"

static void put_endpoints(struct fixture *fixture, const char *endpoints) {
    assert_int_equal(
        0,
        put_yaml(fixture->pipeline.cluster, KIND_SLICE,
                 "{metadata: {name: e, labels: {kubernetes.io/service-name: s}}, addressType: IPv4,"
                 "ports: " PORTS ", endpoints: [%s]}",
                 endpoints));
}

static void put_service(struct fixture *fixture, const char *spec) {
    assert_int_equal(0, put_yaml(fixture->pipeline.cluster, KIND_SERVICE,
                                 "{metadata: {name: s}, spec: {clusterIP: 10.96.0.1, "
                                 "sessionAffinity: ClientIP, ports: " PORTS ", %s}}",
                                 string_or_default(spec, "")));
}

static void put_shift(struct fixture *fixture, const char *spec) {
    assert_int_equal(
        0, put_yaml(fixture->pipeline.cluster, KIND_SHIFT,
                    "{metadata: {name: z}, spec: {%s, expiresAt: '2030-01-01T00:00:00Z'}}", spec));
}

enum entry_kinds {
    ENDS_UDP = 1 << 0,
    ENDS_PENDING_TCP = 1 << 1,
    ENDS_ANSWERED_TCP = 1 << 2,
    ENDS_ANSWERED_SCTP = 1 << 3,
    ENDS_AFFINITY = 1 << 4,
    ENDS_PENDING = ENDS_UDP | ENDS_PENDING_TCP | ENDS_AFFINITY,
    ENDS_ALL = ENDS_PENDING | ENDS_ANSWERED_TCP | ENDS_ANSWERED_SCTP,
};

/* For the backend 10.0.0.1. */
static unsigned list_stale_entries(const struct table *table, const frontend_vector *removed) {
    static const struct {
        enum entry_kinds kind;
        uint8_t protocol;
        bool answered;
    } flows[] = {{ENDS_UDP, IPPROTO_UDP, true},
                 {ENDS_PENDING_TCP, IPPROTO_TCP, false},
                 {ENDS_ANSWERED_TCP, IPPROTO_TCP, true},
                 {ENDS_ANSWERED_SCTP, IPPROTO_SCTP, true}};
    struct flow flow = {.original_destination = {.address = parse_address("10.96.0.1"), .port = 80},
                        .backend = parse_address("10.0.0.1"),
                        .backend_port = 80,
                        .is_translated = true};
    unsigned stale_kinds = 0;
    FOR_EACH_IN(entry, flows, COUNT_OF(flows)) {
        flow.original_destination.protocol = entry->protocol;
        flow.is_answered = entry->answered;
        if (flow_is_stale(table, &no_addresses, removed, &flow))
            stale_kinds |= entry->kind;
    }
    struct element entry = {
        .key.frontend = flow.original_destination, .backend = &flow.backend, .backend_port = 80};
    return affinity_entry_is_stale(table, &no_addresses, &entry) ? stale_kinds | ENDS_AFFINITY
                                                                 : stale_kinds;
}

static void check_passes_cover(enum stale_state stale, unsigned stale_kinds) {
    assert_true(!(stale_kinds & ENDS_UDP) || stale & STALE_UDP_FLOWS);
    assert_true(!(stale_kinds & (ENDS_PENDING_TCP | ENDS_ANSWERED_SCTP)) ||
                stale & (STALE_PENDING_CONNECTS | STALE_CONNECTIONS | STALE_DESTINATIONS));
    assert_true(!(stale_kinds & ENDS_ANSWERED_TCP) || stale & STALE_CONNECTIONS);
    assert_true(!(stale_kinds & ENDS_AFFINITY) || stale & STALE_AFFINITY);
}

static const struct scenario {
    const char *name, *spec, *before, *after, *shift;
    enum node_state node_state;
    unsigned expected;
} scenarios[] = {
    {.name = "sibling added", .before = REMOTE, .after = REMOTE SIBLING},
    {.name = "removed",
     .before = REMOTE SIBLING,
     .after = &SIBLING[1],
     .expected = ENDS_PENDING | ENDS_ANSWERED_SCTP},
    {.name = "unready",
     .before = REMOTE SIBLING,
     .after = SUBJECT("conditions: {ready: false, serving: false}") SIBLING,
     .expected = ENDS_PENDING},
    {.name = "draining",
     .before = REMOTE SIBLING,
     .after = SUBJECT("conditions: {ready: false, serving: true, terminating: true}") SIBLING,
     .expected = ENDS_AFFINITY},
    {.name = "zone shift", .before = REMOTE SIBLING, .shift = "zone: a", .expected = ENDS_PENDING},
    {.name = "node shift",
     .before = REMOTE SIBLING,
     .shift = "nodes: [n1]",
     .expected = ENDS_PENDING},
    {.name = "zone drain",
     .before = REMOTE SIBLING,
     .shift = "zone: a, drainSeconds: 0",
     .expected = ENDS_ALL},
    {.name = "node drain",
     .before = REMOTE SIBLING,
     .shift = "nodes: [n1], drainSeconds: 0",
     .expected = ENDS_ALL},
    {.name = "other zone", .before = REMOTE SIBLING, .shift = "zone: b, drainSeconds: 0"},
    {.name = "skipped shift",
     .before = REMOTE SIBLING,
     .shift = "zone: a, drainSeconds: 0, minRemainingPercent: 51"},
    {.name = "fallback",
     .before = REMOTE,
     .shift = "zone: a, drainSeconds: 0, minRemainingPercent: 0"},
    {.name = "fallback ends",
     .before = REMOTE,
     .after = REMOTE SIBLING,
     .shift = "zone: a, minRemainingPercent: 0",
     .expected = ENDS_PENDING},
    {.name = "Local policy",
     .spec = "internalTrafficPolicy: Local",
     .before = SUBJECT("nodeName: self") SIBLING,
     .shift = "zone: a, drainSeconds: 0"},
    {.name = "unreachable",
     .before = REMOTE SIBLING,
     .node_state = NODE_UNREACHABLE,
     .expected = ENDS_PENDING},
    {.name = "long unreachable",
     .before = REMOTE SIBLING,
     .node_state = NODE_UNREACHABLE_RESET,
     .expected = ENDS_ALL},
    {.name = "last and unreachable", .before = REMOTE, .node_state = NODE_UNREACHABLE_RESET},
};

static void each_change_ends_the_documented_entries(void **state) {
    FOR_EACH_IN(scenario, scenarios, COUNT_OF(scenarios)) {
        AUTO(close_fixture) struct fixture fixture;
        open_fixture(&fixture);
        put_service(&fixture, scenario->spec);
        put_endpoints(&fixture, scenario->before);
        sync_table(&fixture);
        assert_int_equal(list_stale_entries(&fixture.table, &(frontend_vector){}), 0);

        health_set_node(&fixture.pipeline.health, "n1", scenario->node_state, true);
        if (scenario->shift)
            put_shift(&fixture, scenario->shift);
        enum stale_state stale = sync_table(&fixture);
        if (scenario->after) {
            put_endpoints(&fixture, scenario->after);
            stale = sync_table(&fixture);
        }
        unsigned actual = list_stale_entries(&fixture.table, &(frontend_vector){});
        if (actual != scenario->expected)
            fail_msg("%s: stale entries are %#x, expected %#x", scenario->name, actual,
                     scenario->expected);
        check_passes_cover(stale, actual);
    }
}

static void a_harmless_change_schedules_no_pass(void **state) {
    AUTO(close_fixture) struct fixture fixture;
    open_fixture(&fixture);
    put_service(&fixture, nullptr);
    put_endpoints(&fixture, REMOTE);
    assert_int_equal(sync_table(&fixture), STALE_UDP_FLOWS | STALE_DESTINATIONS);
    put_endpoints(&fixture, REMOTE SIBLING);
    put_service(&fixture, nullptr);
    assert_int_equal(sync_table(&fixture), 0);
}

static void a_backend_that_returns_drained_schedules_a_reset(void **state) {
    AUTO(close_fixture) struct fixture fixture;
    open_fixture(&fixture);
    put_service(&fixture, nullptr);
    put_endpoints(&fixture, &SIBLING[1]);
    put_shift(&fixture, "zone: a, drainSeconds: 0");
    sync_table(&fixture);
    put_endpoints(&fixture, REMOTE SIBLING);
    assert_true(sync_table(&fixture) & STALE_CONNECTIONS);
}

static void only_flows_of_our_removed_frontends_end(void **state) {
    AUTO(close_fixture) struct fixture fixture;
    open_fixture(&fixture);
    put_service(&fixture, nullptr);
    put_endpoints(&fixture, REMOTE);
    sync_table(&fixture);
    cluster_remove(fixture.pipeline.cluster, KIND_SERVICE, "default/s");
    AUTO(plan_update_release) struct plan_update update = pipeline_compute_plans(&fixture.pipeline);
    AUTO(table_delta_release) struct table_delta delta = table_diff(&fixture.table, &update);

    unsigned actual = list_stale_entries(&fixture.table, &delta.removed_frontends);
    assert_int_equal(actual, ENDS_PENDING | ENDS_ANSWERED_SCTP);
    check_passes_cover(delta.stale, actual);
    assert_int_equal(list_stale_entries(&fixture.table, &(frontend_vector){}), ENDS_AFFINITY);
}

enum reset_result { NOT_RESET, DEAD_NODE_CLIENT, DRAIN_CLIENT, DRAIN_BOTH_ENDS };

static struct frontend make_tcp_frontend(const char *address) {
    return (struct frontend){
        .address = parse_address(address), .port = 80, .protocol = IPPROTO_TCP};
}

/* An established connection to the backend 10.0.0.1. */
static struct flow make_connection(const char *destination) {
    return (struct flow){.original_destination = make_tcp_frontend(destination),
                         .backend = parse_address("10.0.0.1"),
                         .backend_port = 80,
                         .is_translated = !strings_equal(destination, "10.0.0.1"),
                         .is_answered = true};
}

static enum reset_result get_reset_result(const struct fixture *fixture, struct flow flow) {
    const frontend_vector *listed = &fixture->pipeline.health.reset_backends;
    frontend_vector unselected = list_unselected_backends(&fixture->table, listed);
    struct reset_inputs inputs = {.table = &fixture->table,
                                  .host_addresses = &no_addresses,
                                  .reset_backends = listed,
                                  .unselected_backends = &unselected};
    struct reset_order order = flow_get_reset_order(&inputs, &flow);
    RELEASE(unselected);
    if (order.scope == RESET_NOTHING)
        return NOT_RESET;
    if (order.cause == RESET_CAUSE_DRAIN)
        return order.scope == RESET_CLIENT ? DRAIN_CLIENT : DRAIN_BOTH_ENDS;
    assert_int_equal(order.scope, RESET_CLIENT);
    return DEAD_NODE_CLIENT;
}

static void list_reset_backend(struct fixture *fixture, const char *address) {
    frontend_vector backends = {};
    PUSH(backends, make_tcp_frontend(address));
    health_set_reset_backends(&fixture->pipeline.health, &backends);
}

#define DRAIN "zone: a, drainSeconds: 0"
#define UNREACHABLE_SIBLING "{addresses: [10.0.0.3], zone: a, nodeName: n1}"

static const struct reset_scenario {
    const char *name, *spec, *endpoints, *shift;
    const char *listed; /* in reset_backends */
    enum node_state node_state;
    enum reset_result translated, direct;
} reset_scenarios[] = {
    {.name = "healthy", .endpoints = REMOTE SIBLING},
    {.name = "shifted", .endpoints = REMOTE SIBLING, .shift = "zone: a"},
    {.name = "drained", .endpoints = REMOTE SIBLING, .shift = DRAIN, .translated = DRAIN_BOTH_ENDS},
    {.name = "drained and unreachable",
     .endpoints = REMOTE SIBLING,
     .shift = DRAIN,
     .node_state = NODE_UNREACHABLE,
     .translated = DRAIN_CLIENT},
    {.name = "drained under a Local policy",
     .spec = "internalTrafficPolicy: Local",
     .endpoints = SUBJECT("nodeName: self") SIBLING,
     .shift = DRAIN},
    {.name = "unreachable", .endpoints = REMOTE SIBLING, .node_state = NODE_UNREACHABLE},
    {.name = "dead",
     .endpoints = REMOTE SIBLING,
     .listed = "10.0.0.1",
     .node_state = NODE_UNREACHABLE_RESET,
     .translated = DEAD_NODE_CLIENT,
     .direct = DEAD_NODE_CLIENT},
    {.name = "dead and unlisted",
     .endpoints = REMOTE SIBLING,
     .node_state = NODE_UNREACHABLE_RESET,
     .translated = DEAD_NODE_CLIENT},
    {.name = "dead and last",
     .endpoints = REMOTE,
     .listed = "10.0.0.1",
     .node_state = NODE_UNREACHABLE_RESET},
    {.name = "removed", .endpoints = &SIBLING[1], .listed = "10.0.0.3"},
    {.name = "dead and removed",
     .endpoints = &SIBLING[1],
     .listed = "10.0.0.1",
     .translated = DEAD_NODE_CLIENT,
     .direct = DEAD_NODE_CLIENT},
    {.name = "dead and removed from an empty port",
     .endpoints = "",
     .listed = "10.0.0.1",
     .direct = DEAD_NODE_CLIENT},
    {.name = "dead and removed beside an unreachable backend",
     .endpoints = UNREACHABLE_SIBLING,
     .listed = "10.0.0.1",
     .node_state = NODE_UNREACHABLE_RESET,
     .direct = DEAD_NODE_CLIENT},
    {.name = "address reused on a reachable node",
     .endpoints = SUBJECT("nodeName: n2"),
     .listed = "10.0.0.1",
     .node_state = NODE_UNREACHABLE_RESET},
};

static void each_state_resets_the_documented_connections(void **state) {
    FOR_EACH_IN(scenario, reset_scenarios, COUNT_OF(reset_scenarios)) {
        AUTO(close_fixture) struct fixture fixture;
        open_fixture(&fixture);
        put_service(&fixture, scenario->spec);
        put_endpoints(&fixture, scenario->endpoints);
        health_set_node(&fixture.pipeline.health, "n1", scenario->node_state, true);
        if (scenario->listed)
            list_reset_backend(&fixture, scenario->listed);
        if (scenario->shift)
            put_shift(&fixture, scenario->shift);
        sync_table(&fixture);
        enum reset_result translated = get_reset_result(&fixture, make_connection("10.96.0.1"));
        enum reset_result direct = get_reset_result(&fixture, make_connection("10.0.0.1"));
        if (translated != scenario->translated || direct != scenario->direct)
            fail_msg("%s: translated %d and direct %d, expected %d and %d", scenario->name,
                     translated, direct, scenario->translated, scenario->direct);
    }
}

static void only_open_tcp_connections_are_reset(void **state) {
    AUTO(close_fixture) struct fixture fixture;
    open_fixture(&fixture);
    put_service(&fixture, nullptr);
    put_endpoints(&fixture, REMOTE SIBLING);
    health_set_node(&fixture.pipeline.health, "n1", NODE_UNREACHABLE_RESET, true);
    list_reset_backend(&fixture, "10.0.0.1");
    sync_table(&fixture);
    static const char *const destinations[] = {"10.96.0.1", "10.0.0.1"};
    FOR_EACH_IN(destination, destinations, COUNT_OF(destinations)) {
        struct flow open = make_connection(*destination);
        struct flow closed = open, pending = open, association = open, other_port = open;
        closed.is_closed = true;
        pending.is_answered = false;
        association.original_destination.protocol = IPPROTO_SCTP;
        other_port.backend_port = 81;
        assert_int_equal(get_reset_result(&fixture, open), DEAD_NODE_CLIENT);
        assert_int_equal(get_reset_result(&fixture, closed), NOT_RESET);
        assert_int_equal(get_reset_result(&fixture, pending), NOT_RESET);
        assert_int_equal(get_reset_result(&fixture, association), NOT_RESET);
        assert_int_equal(get_reset_result(&fixture, other_port), NOT_RESET);
    }
    /* Another program has translated it. */
    assert_int_equal(get_reset_result(&fixture, make_connection("10.96.0.2")), NOT_RESET);
}

static void a_change_to_a_port_without_reachable_backends_schedules_a_pass(void **state) {
    AUTO(close_fixture) struct fixture fixture;
    open_fixture(&fixture);
    put_service(&fixture, nullptr);
    put_endpoints(&fixture, REMOTE);
    health_set_node(&fixture.pipeline.health, "n1", NODE_UNREACHABLE_RESET, true);
    sync_table(&fixture);
    put_endpoints(&fixture, "");
    assert_true(sync_table(&fixture) & STALE_FALLBACK_CONNECTIONS);
    put_endpoints(&fixture, &SIBLING[1]);
    assert_true(sync_table(&fixture) & STALE_FALLBACK_CONNECTIONS);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_change_ends_the_documented_entries),
        cmocka_unit_test(a_harmless_change_schedules_no_pass),
        cmocka_unit_test(a_backend_that_returns_drained_schedules_a_reset),
        cmocka_unit_test(only_flows_of_our_removed_frontends_end),
        cmocka_unit_test(each_state_resets_the_documented_connections),
        cmocka_unit_test(only_open_tcp_connections_are_reset),
        cmocka_unit_test(a_change_to_a_port_without_reachable_backends_schedules_a_pass),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
