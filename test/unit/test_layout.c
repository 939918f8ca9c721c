#include "support.h"

#include "dataplane/layout.h"

constexpr int ADDRESS_COUNT = 40;

static void put_endpoints(struct cluster *cluster, const char *endpoints) {
    assert_int_equal(
        0,
        put_yaml(cluster, KIND_SLICE,
                 "{metadata: {name: e, labels: {kubernetes.io/service-name: s}}, addressType: IPv4,"
                 "ports: [{port: 80}], endpoints: [%s]}",
                 string_or_default(endpoints, "")));
}

static void init_with_service(struct pipeline *pipeline) {
    pipeline_init(pipeline);
    put_yaml(pipeline->cluster, KIND_SERVICE,
             "{metadata: {name: s}, spec: {clusterIP: 10.96.0.1, ports: [{port: 80}]}}");
}

static struct port_plan *compute_plan(struct pipeline *pipeline) {
    AUTO(plan_update_release) struct plan_update update = pipeline_compute_plans(pipeline);
    return route_get_port(pipeline->router.routes.active)->plan;
}

static size_t count_moved(const struct layout *before, const struct layout *after) {
    size_t count = 0;
    struct backend_pairs pairs = {.plan_before = before->plan, .plan_after = after->plan};
    while (backend_pairs_advance(&pairs))
        if (pairs.before && pairs.after &&
            layout_get_slot(before, CLUSTER_SET, pairs.before) !=
                layout_get_slot(after, CLUSTER_SET, pairs.after))
            count++;
    return count;
}

/* Every slot that a rule can select holds exactly one backend. */
static void check_dense(const struct layout *layout) {
    const struct bucket_set *set = layout->plan->profile->bucket_set;
    size_t slot_count = 0;
    FOR_EACH_IN(bucket, &set->buckets[0], set->count) {
        uint64_t occupied = 0;
        FOR_EACH_IN(slot, &layout->slots[0], layout->plan->backend_count)
            if (*slot / GROUP_SLOTS == group_get_index(bucket->zone))
                occupied += 1ULL << *slot % GROUP_SLOTS;
        assert_int_equal(occupied, (1ULL << bucket->size) - 1);
        slot_count += bucket->size;
    }
    assert_int_equal(slot_count, layout->plan->backend_count);
}

static void one_change_moves_at_most_one_backend(void **state) {
    AUTO(pipeline_release) struct pipeline pipeline;
    init_with_service(&pipeline);
    bool is_present[ADDRESS_COUNT] = {};
    random_seed(1);
    struct layout *layout = layout_new(compute_plan(&pipeline), nullptr);
    for (int step = 0; step < 3000; step++) {
        is_present[random_under(ADDRESS_COUNT)] ^= true;
        AUTO(bytes_release) byte_vector endpoints = {};
        for (int index = 0; index < ADDRESS_COUNT; index++)
            if (is_present[index])
                append_string(&endpoints, "{addresses: [10.0.0.%d], zone: z%d},", index, index % 3);
        put_endpoints(pipeline.cluster, endpoints.items);
        struct layout *next = layout_new(compute_plan(&pipeline), layout);
        check_dense(next);
        assert_true(count_moved(layout, next) <= 1);
        layout_release(layout);
        layout = next;
    }
    layout_release(layout);
}

static void put_one_endpoint_per_zone(struct cluster *cluster, int first_zone, int count) {
    AUTO(bytes_release) byte_vector endpoints = {};
    for (int zone = first_zone; zone < first_zone + count; zone++)
        append_string(&endpoints, "{addresses: [10.0.%d.%d], zone: z%05d},", zone / 256, zone % 256,
                      zone);
    put_endpoints(cluster, endpoints.items);
}

static void zones_beyond_the_limit_share_a_bucket_and_are_shifted(void **state) {
    AUTO(pipeline_release) struct pipeline pipeline;
    init_with_service(&pipeline);
    put_one_endpoint_per_zone(pipeline.cluster, 0, ZONE_LIMIT + 10);
    const struct bucket_set *set = compute_plan(&pipeline)->profile->bucket_set;
    assert_int_equal(set->count, ZONE_LIMIT + 1);
    assert_null(set->buckets[0].zone);
    assert_int_equal(set->weights[0], 10);

    put_yaml(pipeline.cluster, KIND_SHIFT,
             "{metadata: {name: z}, spec: {zone: z%05d, expiresAt: '2030-01-01T00:00:00Z'}}",
             ZONE_LIMIT + 5);
    AUTO(plan_update_release) struct plan_update update = pipeline_compute_plans(&pipeline);
    assert_int_equal(update.routes.count, 1);
    assert_int_equal(
        route_get_port(update.routes.items[0].route)->plan->profile->bucket_set->weights[0], 9);
}

static void unused_zones_are_freed(void **state) {
    AUTO(pipeline_release) struct pipeline pipeline;
    init_with_service(&pipeline);
    for (int first_zone = 0; first_zone < 3 * ZONE_LIMIT; first_zone += 100) {
        put_one_endpoint_per_zone(pipeline.cluster, first_zone, 100);
        assert_int_equal(compute_plan(&pipeline)->profile->bucket_set->count, 100);
        assert_int_equal(HASH_COUNT(pipeline.router.planner.pool.zones.entries), 100);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_change_moves_at_most_one_backend),
        cmocka_unit_test(zones_beyond_the_limit_share_a_bucket_and_are_shifted),
        cmocka_unit_test(unused_zones_are_freed),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
