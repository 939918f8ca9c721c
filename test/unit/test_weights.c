/* The shares that partial shifts and zone-aware routing give. The node "self" is the client. */
#include "support.h"

#include <ctype.h>
#include <math.h>

static void put_node(struct cluster *cluster, const char *name, char zone) {
    assert_int_equal(put_yaml(cluster, KIND_NODE,
                              "{metadata: {name: %s, labels: {" ZONE_LABEL ": %c}}}", name, zone),
                     0);
}

/* Each character of `zones` is an endpoint in that zone: on the node "old", or with a capital on
 * the node "new". With `has_hints` each is hinted to its own zone. */
static void put_service(struct cluster *cluster, const char *annotations, const char *zones,
                        bool has_hints) {
    AUTO(bytes_release) byte_vector endpoints = {};
    for (unsigned index = 0; zones[index]; index++) {
        char zone = (char)tolower(zones[index]);
        append_string(&endpoints, "{addresses: [10.0.%u.%u], zone: %c, nodeName: %s", index / 250,
                      index % 250 + 1, zone, zone == zones[index] ? "old" : "new");
        if (has_hints)
            append_string(&endpoints, ", hints: {forZones: [{name: %c}]}", zone);
        append_string(&endpoints, "},");
    }
    assert_int_equal(put_yaml(cluster, KIND_SERVICE,
                              "{metadata: {name: web, annotations: {%s}}, spec: {clusterIP: "
                              "10.96.0.1, ports: [{port: 80}]}}",
                              annotations),
                     0);
    assert_int_equal(put_yaml(cluster, KIND_SLICE,
                              "{metadata: {name: web, labels: {kubernetes.io/service-name: web}}, "
                              "addressType: IPv4, ports: [{port: 80}], endpoints: [%s]}",
                              endpoints.items),
                     0);
}

static void put_shift(struct cluster *cluster, const char *name, const char *spec) {
    assert_int_equal(
        put_yaml(cluster, KIND_SHIFT,
                 "{metadata: {name: %s}, spec: {expiresAt: '1970-01-01T01:00:00Z', %s}}", name,
                 spec),
        0);
}

static const struct port_plan *compute_plan(struct pipeline *pipeline) {
    AUTO(plan_update_release) struct plan_update update = pipeline_compute_plans(pipeline);
    return route_get_port(pipeline->router.routes.active)->plan;
}

static double get_share(const struct port_plan *plan, size_t index) {
    return profile_get_endpoint_share(plan->profile, plan->backends[index].class_index);
}

#define ZONE_AWARE "zoneproxy.io/routing: zone-aware"

static const struct share_case {
    const char *zones, *annotations, *first_shift, *second_shift;
    bool has_hints;
    const char *expected; /* each endpoint's percent */
} share_cases[] = {
    {.zones = "abcd", .first_shift = "zone: b, percent: 60", .expected = "30 10 30 30"},
    {.zones = "abcd", .first_shift = "zone: b, percent: 0", .expected = "25 25 25 25"},
    {.zones = "abc", .first_shift = "zone: b, maxSharePercent: 10", .expected = "45 10 45"},
    {.zones = "abcd", .first_shift = "zone: b, maxSharePercent: 40", .expected = "25 25 25 25"},
    {.zones = "aAbBcC",
     .first_shift = "nodes: [new], maxSharePercent: 10",
     .expected = "30 4 30 3 30 3"},
    {.zones = "aAbB", .first_shift = "nodes: [new], percent: 80", .expected = "45 5 45 5"},
    /* Two shifts: each takes its part, and a full one goes first. */
    {.zones = "abcd",
     .first_shift = "zone: a, percent: 60",
     .second_shift = "zone: b, percent: 20",
     .expected = "11 24 33 32"},
    {.zones = "aAbB",
     .first_shift = "zone: a, percent: 60",
     .second_shift = "nodes: [new], percent: 60, minRemainingPercent: 0",
     .expected = "16 4 64 16"},
    {.zones = "abc",
     .first_shift = "zone: a, percent: 50",
     .second_shift = "zone: b",
     .expected = "25 0 75"},
    /* An older shift neither disables a canary nor takes its endpoints' capacity away. */
    {.zones = "aAAAbBBB",
     .first_shift = "zone: a, percent: 0",
     .second_shift = "nodes: [new], maxSharePercent: 30",
     .expected = "35 5 5 5 35 5 5 5"},
    {.zones = "aA",
     .first_shift = "nodes: [old], percent: 10",
     .second_shift = "nodes: [new], maxSharePercent: 10",
     .expected = "90 10"},
    /* A maximum share applies last. */
    {.zones = "ab",
     .first_shift = "zone: a, maxSharePercent: 10",
     .second_shift = "zone: b, percent: 50",
     .expected = "10 90"},
    {.zones = "ab",
     .first_shift = "zone: a, percent: 50",
     .second_shift = "zone: b",
     .expected = "100 0"},
    /* With 33, the old endpoint may get three times its share. */
    {.zones = "aAAAA", .first_shift = "nodes: [new], percent: 50", .expected = "60 10 10 10 10"},
    {.zones = "aAAAA", .first_shift = "nodes: [new], percent: 55", .expected = "20 20 20 20 20"},
    {.zones = "abcd",
     .annotations = "zoneproxy.io/shift: never",
     .first_shift = "zone: b, percent: 60",
     .expected = "25 25 25 25"},
    /* Hints hold until the client's own zone is shifted. */
    {.zones = "abc",
     .has_hints = true,
     .first_shift = "zone: b, percent: 50",
     .expected = "100 0 0"},
    {.zones = "abc",
     .has_hints = true,
     .first_shift = "zone: a, percent: 40",
     .expected = "60 20 20"},
    {.zones = "aAb",
     .has_hints = true,
     .first_shift = "nodes: [new], percent: 40",
     .expected = "70 30 0"},
    {.zones = "Abc",
     .has_hints = true,
     .first_shift = "nodes: [new], maxSharePercent: 10",
     .expected = "10 45 45"},
    /* There is one node in each of a, b and c. */
    {.zones = "abc", .annotations = ZONE_AWARE, .expected = "100 0 0"},
    {.zones = "abbcc", .annotations = ZONE_AWARE, .expected = "60 10 10 10 10"},
    {.zones = "abbcc", .annotations = ZONE_AWARE, .has_hints = true, .expected = "60 10 10 10 10"},
    {.zones = "bbbc", .annotations = ZONE_AWARE, .expected = "33.3 33.3 33.3 0"},
    {.zones = "abc", .annotations = ZONE_AWARE, .first_shift = "zone: a", .expected = "0 50 50"},
    {.zones = "abc",
     .annotations = ZONE_AWARE,
     .first_shift = "zone: a, percent: 30",
     .expected = "70 15 15"},
    {.zones = "abbcc",
     .annotations = ZONE_AWARE,
     .first_shift = "zone: b, percent: 50",
     .expected = "80 5 5 5 5"},
    {.zones = "abcd", .annotations = "zoneproxy.io/routing: zone_aware", .expected = "25 25 25 25"},
};

static void shares_are_as_documented(void **state) {
    FOR_EACH_IN(test_case, share_cases, COUNT_OF(share_cases)) {
        AUTO(pipeline_release) struct pipeline pipeline;
        pipeline_init(&pipeline);
        put_node(pipeline.cluster, "self", 'a');
        put_node(pipeline.cluster, "in-b", 'b');
        put_node(pipeline.cluster, "in-c", 'c');
        put_service(pipeline.cluster, string_or_default(test_case->annotations, ""),
                    test_case->zones, test_case->has_hints);
        compute_plan(&pipeline);
        if (test_case->first_shift)
            put_shift(pipeline.cluster, "first", test_case->first_shift);
        if (test_case->second_shift)
            put_shift(pipeline.cluster, "second", test_case->second_shift);
        const struct port_plan *plan = compute_plan(&pipeline);
        AUTO(bytes_release) byte_vector shares = {};
        for (size_t index = 0; index < plan->backend_count; index++)
            append_string(&shares, "%s%.3g", index ? " " : "", get_share(plan, index) * 100);
        assert_string_equal(shares.items, test_case->expected);
    }
}

static void a_step_of_a_ramp_changes_weights_and_no_route(void **state) {
    static const char *const specs[] = {"zone: a, returnSeconds: 60",
                                        "nodes: [new], returnSeconds: 60"};
    FOR_EACH_IN(spec, specs, COUNT_OF(specs)) {
        AUTO(pipeline_release) struct pipeline pipeline;
        pipeline_init(&pipeline);
        put_service(pipeline.cluster, "", "Aabbcc", false);
        put_shift(pipeline.cluster, "ramp", *spec);
        pipeline.now = HOUR;
        double previous_share = get_share(compute_plan(&pipeline), 0);
        while (pipeline.shifts.items[0].strength > 1) {
            pipeline.now = shifts_get_next_deadline(&pipeline.shifts).wall;
            AUTO(plan_update_release) struct plan_update update = pipeline_compute_plans(&pipeline);
            assert_true(update.has_new_weights && !update.has_new_shifts && !update.routes.count &&
                        !update.transitions);
            double share = get_share(route_get_port(pipeline.router.routes.active)->plan, 0);
            assert_true(share >= previous_share && share <= previous_share + 0.0101);
            previous_share = share;
        }
        assert_true(previous_share >= 0.1599);
    }
}

constexpr unsigned MAX_ZONE_COUNT = 5;
constexpr unsigned MAX_ENDPOINT_COUNT = 300;

struct random_cluster {
    unsigned zone_count, node_counts[MAX_ZONE_COUNT], node_count;
    char zones[MAX_ENDPOINT_COUNT + 1];
    unsigned endpoint_count;
};

static struct random_cluster make_random_cluster() {
    struct random_cluster result = {
        .zone_count = 2 + random_under(MAX_ZONE_COUNT - 1),
        .endpoint_count = 1 + random_under(random_under(4) ? 20 : MAX_ENDPOINT_COUNT)};
    for (unsigned zone = 0; zone < result.zone_count; zone++) {
        result.node_counts[zone] = 1 + random_under(12);
        result.node_count += result.node_counts[zone];
    }
    /* Some clusters have most endpoints in one zone. */
    unsigned skew = random_under(2) * random_under(20);
    for (unsigned index = 0; index < result.endpoint_count; index++) {
        unsigned zone = random_under(result.zone_count + skew);
        result.zones[index] = (char)('a' + (zone < result.zone_count ? zone : 0));
    }
    return result;
}

/* Adds what the nodes of `client_zone` send to each endpoint. Returns the part that crosses zones.
 */
static double add_loads(const struct random_cluster *shape, unsigned client_zone, double *loads) {
    AUTO(pipeline_release) struct pipeline pipeline;
    pipeline_init(&pipeline);
    pipeline.inputs.is_zone_aware_by_default = true;
    put_service(pipeline.cluster, "", shape->zones, false);
    compute_plan(&pipeline);
    for (unsigned zone = 0; zone < shape->zone_count; zone++) {
        for (unsigned index = 0; index < shape->node_counts[zone]; index++) {
            AUTO_FREE char *name = zone == client_zone && index == 0
                                       ? copy_string("self")
                                       : format_string("n%u-%u", zone, index);
            put_node(pipeline.cluster, name, (char)('a' + zone));
        }
        compute_plan(&pipeline);
    }
    const struct port_plan *plan = compute_plan(&pipeline);
    double crossing_load = 0;
    for (unsigned index = 0; index < shape->endpoint_count; index++) {
        double load = get_share(plan, index) * shape->node_counts[client_zone] / shape->node_count;
        loads[index] += load;
        if (shape->zones[index] != (char)('a' + client_zone))
            crossing_load += load;
    }
    return crossing_load;
}

static void zone_aware_routing_crosses_zones_least_at_even_load(void **state) {
    for (unsigned seed = 0; seed < 300; seed++) {
        random_seed(seed);
        struct random_cluster shape = make_random_cluster();
        double loads[MAX_ENDPOINT_COUNT] = {}, crossing_load = 0, least_crossing_load = 0;
        for (unsigned zone = 0; zone < shape.zone_count; zone++) {
            crossing_load += add_loads(&shape, zone, loads);
            double capacity = 0;
            for (unsigned index = 0; index < shape.endpoint_count; index++)
                if (shape.zones[index] == (char)('a' + zone))
                    capacity += 1.0 / shape.endpoint_count;
            least_crossing_load +=
                fmax(0, (double)shape.node_counts[zone] / shape.node_count - capacity);
        }
        assert_true(crossing_load <= least_crossing_load + 0.0101);
        FOR_EACH_IN(load, &loads[0], shape.endpoint_count)
            assert_true(*load * shape.endpoint_count <= 1.1);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shares_are_as_documented),
        cmocka_unit_test(a_step_of_a_ramp_changes_weights_and_no_route),
        cmocka_unit_test(zone_aware_routing_crosses_zones_least_at_even_load),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
