#include "support.h"

#include <limits.h>

/* The documented rules, applied to single endpoints. */
struct reference_endpoint {
    const struct endpoint_attributes *attributes;
    bool is_ready, is_unreachable, is_ejected, is_shifted, is_selected;
};

static bool is_covered(const struct shift *shift, const struct reference_endpoint *endpoint) {
    return shift_covers(shift, endpoint->attributes->node,
                        attributes_get_zone(endpoint->attributes));
}

static void apply_reference_shift(const struct shift *shift, struct reference_endpoint *endpoints,
                                  size_t count) {
    size_t ready_count = 0, removed_count = 0, remaining_count = 0;
    FOR_EACH_IN(endpoint, endpoints, count) {
        if (!endpoint->is_ready)
            continue;
        ready_count++;
        if (endpoint->is_shifted || endpoint->is_unreachable)
            continue;
        if (is_covered(shift, endpoint))
            removed_count++;
        else
            remaining_count++;
    }
    if (!removed_count || remaining_count * 100 >= ready_count * shift->min_remaining_percent)
        FOR_EACH_IN(endpoint, endpoints, count)
            endpoint->is_shifted |= is_covered(shift, endpoint);
}

/* Lower is better, and INT_MAX is unusable. */
static int get_reference_rank(const struct reference_endpoint *endpoint) {
    bool is_draining =
        (endpoint->attributes->flags & (SERVING | TERMINATING)) == (SERVING | TERMINATING);
    if (!endpoint->is_ready && !is_draining)
        return INT_MAX;
    int rank = endpoint->is_ready ? 0 : 2;
    if (endpoint->is_unreachable)
        return rank + 5;
    if (endpoint->is_ejected)
        return 4;
    return endpoint->is_shifted ? rank + 1 : rank;
}

static bool is_hinted_here(const struct endpoint_attributes *attributes, const struct node *self,
                           bool by_node) {
    if (by_node)
        return attributes->flags & HINTED_TO_THIS_NODE;
    return attributes->zone_hint_count && attributes->zone_hints[0] == self->info.zone;
}

static bool apply_reference_hints(struct reference_endpoint *endpoints, size_t count,
                                  const struct node *self, bool by_node) {
    bool has_match = false;
    FOR_EACH_IN(endpoint, endpoints, count) {
        const struct endpoint_attributes *attributes = endpoint->attributes;
        bool has_hint = by_node ? attributes->flags & HAS_NODE_HINTS : attributes->zone_hint_count;
        if (endpoint->is_selected && (!has_hint || !endpoint->is_ready))
            return false;
        has_match |= endpoint->is_selected && is_hinted_here(attributes, self, by_node);
    }
    if (has_match)
        FOR_EACH_IN(endpoint, endpoints, count)
            endpoint->is_selected &= is_hinted_here(endpoint->attributes, self, by_node);
    return has_match;
}

static bool is_ejected_in_reference(const struct pipeline *pipeline, const struct route *route,
                                    const struct port_endpoint *endpoint) {
    struct ejected_backend backend = {.port_name = route_get_port(route)->name,
                                      .address = endpoint->address,
                                      .port = endpoint->port};
    return endpoint->attributes->flags & READY &&
           !route->service->service->spec->ignores_ejections &&
           service_ejections_contain(
               ejection_set_find_service(&pipeline->health.ejections, route_get_service_key(route)),
               &backend);
}

/* Weights give connections only to endpoints of the best rank, take none out of the Cluster set,
 * and keep each maximum share that the port does not skip. */
static void check_weighted_port(const shift_set *shifts, const struct port_plan *plan,
                                const struct reference_endpoint *endpoints, int best_rank) {
    AUTO_FREE double *target_shares = allocate_zeroed(shifts->count + 1, sizeof(double));
    double total_share = 0;
    for (size_t index = 0; index < plan->backend_count; index++) {
        double share = profile_get_endpoint_share(plan->profile, plan->backends[index].class_index);
        total_share += share;
        assert_true(share <= 0 || get_reference_rank(&endpoints[index]) == best_rank);
        assert_true(!endpoints[index].is_selected ||
                    port_plan_get_state(plan, &plan->backends[index])->sets & CLUSTER_SET);
        for (uint32_t rank = 0; rank < shifts->count; rank++)
            if (is_covered(shifts->items[rank].shift, &endpoints[index]))
                target_shares[rank] += share;
    }
    assert_float_equal(total_share, 1, 1e-6);
    if (best_rank != 0 || selection_skips_any_shift(&plan->profile->selection) ||
        plan->profile->classes[0].flags & CLASS_IGNORES_SHIFTS)
        return;
    /* Buckets that two maximum shares cover are rounded with those of the first. */
    size_t cap_count = 0;
    FOR_EACH(active, *shifts)
        if (active->amount.extent == EXTENT_MAX_SHARE)
            cap_count++;
    double tolerance = cap_count > 1 ? 0.03 : 1e-6;
    for (uint32_t rank = 0; rank < shifts->count; rank++)
        if (shifts->items[rank].amount.extent == EXTENT_MAX_SHARE)
            assert_true(target_shares[rank] <=
                        shifts->items[rank].amount.percent / 100.0 + tolerance);
}

static void check_against_reference(const struct pipeline *pipeline, const struct route *route) {
    const struct service *service = route->service->service;
    const struct port_plan *plan = route_get_port(route)->plan;
    const struct node *self = pipeline->cluster->self;
    port_endpoint_vector listed = {};
    port_endpoints_list(service_get_port_query(service, route->port_index), self, &listed);
    assert_int_equal(listed.count, plan->backend_count);
    AUTO_FREE struct reference_endpoint *endpoints =
        allocate_zeroed(listed.count + 1, sizeof(*endpoints));
    for (size_t index = 0; index < listed.count; index++) {
        const struct endpoint_attributes *attributes = listed.items[index].attributes;
        endpoints[index] = (struct reference_endpoint){
            .attributes = attributes,
            .is_ready = attributes->flags & READY,
            .is_ejected = is_ejected_in_reference(pipeline, route, &listed.items[index]),
            .is_unreachable =
                attributes->node &&
                health_get_node_state(&pipeline->health, attributes->node->object.key)};
    }
    if (!service->spec->ignores_shifts)
        FOR_EACH(active, pipeline->shifts)
            if (!active_shift_is_partial(active))
                apply_reference_shift(active->shift, endpoints, listed.count);
    int best_rank = INT_MAX - 1;
    FOR_EACH_IN(endpoint, endpoints, listed.count)
        if (get_reference_rank(endpoint) < best_rank)
            best_rank = get_reference_rank(endpoint);
    FOR_EACH_IN(endpoint, endpoints, listed.count)
        endpoint->is_selected = get_reference_rank(endpoint) == best_rank;
    if (service->spec->routing != ROUTING_ZONE_AWARE &&
        !apply_reference_hints(endpoints, listed.count, self, true))
        apply_reference_hints(endpoints, listed.count, self, false);

    /* A backend gets connections if, and only if, its bucket has a weight. */
    const struct profile *profile = plan->profile;
    if (profile->selection.is_weighted)
        check_weighted_port(&pipeline->shifts, plan, endpoints, best_rank);
    for (size_t index = 0; !profile->selection.is_weighted && index < listed.count; index++) {
        const struct backend *backend = &plan->backends[index];
        uint32_t bucket = profile->assignments[backend->class_index].bucket_index;
        assert_int_equal(endpoints[index].is_selected,
                         port_plan_get_state(plan, backend)->sets & CLUSTER_SET);
        assert_int_equal(endpoints[index].is_selected,
                         bucket != NO_BUCKET && profile->bucket_set->weights[bucket]);
    }
    RELEASE(listed);
}

static void set_ejected(struct pipeline *pipeline, const char *service_key, const char *port_name,
                        struct address address, uint16_t port, bool is_ejected) {
    struct ejected_backend backend = {.port_name = port_name, .address = address, .port = port};
    health_set_ejected(&pipeline->health, service_key, &backend, is_ejected);
}

/* Replaces the ejections of one Service, among the addresses of pipeline_change_at_random(). */
static void change_ejections_at_random(struct pipeline *pipeline) {
    AUTO_FREE char *key = format_string("default/s%u", random_under(6));
    unsigned percent = random_under(2) ? 0 : random_under(100);
    for (uint8_t last = 1; last <= 12; last++)
        set_ejected(pipeline, key, "t", address_from_wire(IPV4, (uint8_t[]){10, 128, 0, last}),
                    8080, random_under(100) < percent);
}

static void shared_weights_select_what_the_rules_say(void **state) {
    size_t route_counts[WEIGHTS_PRIVATE + 1] = {};
    for (unsigned seed = 0; seed < 40; seed++) {
        AUTO(pipeline_release) struct pipeline pipeline;
        pipeline_init(&pipeline);
        random_seed(seed);
        for (unsigned step = 0; step < 300; step++) {
            pipeline_change_at_random(&pipeline);
            change_ejections_at_random(&pipeline);
            AUTO(plan_update_release) struct plan_update update = pipeline_compute_plans(&pipeline);
            FOR_EACH_HASHED(route, pipeline.router.routes.active) {
                check_against_reference(&pipeline, route);
                route_counts[route_get_port(route)->plan->profile->bucket_set->key.weighting]++;
            }
        }
    }
    FOR_EACH_IN(count, &route_counts[0], COUNT_OF(route_counts))
        assert_true(*count > 2000);
}

static size_t count_updated_frontends(const struct plan_update *update) {
    frontend_vector frontends = {};
    FOR_EACH(frontend, update->removed)
        PUSH(frontends, *frontend);
    FOR_EACH(entry, update->routes)
        PUSH(frontends, entry->route->frontend);
    size_t count = frontends.count;
    frontends_sort_unique(&frontends);
    assert_int_equal(frontends.count, count);
    RELEASE(frontends);
    return count;
}

static void incremental_plans_equal_those_of_a_fresh_start(void **state) {
    size_t incremental_count = 0, fresh_count = 0;
    for (unsigned seed = 0; seed < 20; seed++) {
        AUTO(pipeline_release) struct pipeline pipeline;
        pipeline_init(&pipeline);
        random_seed(seed);
        for (unsigned step = 0; step < 150; step++) {
            for (unsigned count = 1 + random_under(2); count; count--)
                pipeline_change_at_random(&pipeline);
            if (!random_under(4))
                change_ejections_at_random(&pipeline);
            AUTO(plan_update_release) struct plan_update update = pipeline_compute_plans(&pipeline);
            AUTO(router_release) struct router fresh = {};
            AUTO(plan_update_release)
            struct plan_update fresh_update =
                router_compute_plans(&fresh, &pipeline.inputs, &(struct cluster_changes){});
            AUTO_FREE char *actual = describe_routes(&pipeline.router);
            AUTO_FREE char *expected = describe_routes(&fresh);
            assert_string_equal(actual, expected);
            struct routing_stats stats[] = {router_get_stats(&pipeline.router),
                                            router_get_stats(&fresh)};
            assert_memory_equal(&stats[0], &stats[1], sizeof(*stats));
            assert_int_equal(pipeline.router.budget.total_size, fresh.budget.total_size);
            incremental_count += count_updated_frontends(&update);
            fresh_count += count_updated_frontends(&fresh_update);
        }
    }
    assert_true(incremental_count < fresh_count / 2);
}

static void put_service(struct cluster *cluster, unsigned index, const char *endpoints) {
    assert_int_equal(
        0, put_yaml(cluster, KIND_SERVICE,
                    "{metadata: {name: s%u}, spec: {clusterIP: 10.96.0.%u, ports: [{port: 80}]}}",
                    index, 1 + index));
    assert_int_equal(
        0,
        put_yaml(
            cluster, KIND_SLICE,
            "{metadata: {name: e%u, labels: {kubernetes.io/service-name: s%u}}, addressType: IPv4,"
            "ports: [{port: 80}], endpoints: [%s]}",
            index, index, endpoints));
}

/* `expected` is the last byte of each address in the Cluster set. */
static void check_cluster_set(const char *endpoints, const char *expected) {
    AUTO(pipeline_release) struct pipeline pipeline;
    pipeline_init(&pipeline);
    put_yaml(pipeline.cluster, KIND_NODE, "{metadata: {name: self, labels: {" ZONE_LABEL ": a}}}");
    put_service(pipeline.cluster, 0, endpoints);
    AUTO(plan_update_release) struct plan_update update = pipeline_compute_plans(&pipeline);
    const struct port_plan *plan = route_get_port(update.routes.items[0].route)->plan;
    AUTO(bytes_release) byte_vector selected = {};
    FOR_EACH_IN(backend, &plan->backends[0], plan->backend_count)
        if (port_plan_get_state(plan, backend)->sets & CLUSTER_SET)
            append_string(&selected, "%u", backend->address.bytes[15]);
    assert_string_equal(string_or_default(selected.items, ""), expected);
}

#define ENDPOINT(last, rest) "{addresses: [1.0.0." #last "], " rest "},"
#define HINTS(zone, node) "hints: {forZones: [" zone "], forNodes: [" node "]}"
#define DRAINING "conditions: {ready: false, terminating: true}, "

static void hints_narrow_the_cluster_set(void **state) {
    check_cluster_set(
        ENDPOINT(1, HINTS("name: a", "name: self")) ENDPOINT(2, HINTS("name: a", "name: n")), "1");
    check_cluster_set(
        ENDPOINT(1, HINTS("name: a", "name: m")) ENDPOINT(2, HINTS("name: b", "name: n")), "1");
    check_cluster_set(ENDPOINT(1, HINTS("name: b", "name: self"))
                          ENDPOINT(2, HINTS("name: b, name: a", "")),
                      "2");
    check_cluster_set(ENDPOINT(1, HINTS("name: a", "")) ENDPOINT(2, ""), "12");
    check_cluster_set(ENDPOINT(1, HINTS("name: b", "")) ENDPOINT(2, HINTS("name: c", "")), "12");
    check_cluster_set(ENDPOINT(1, HINTS("name: a", "")) ENDPOINT(2, HINTS("name: b", ""))
                          ENDPOINT(3, DRAINING),
                      "1");
    check_cluster_set(ENDPOINT(1, DRAINING HINTS("name: a", ""))
                          ENDPOINT(2, DRAINING HINTS("name: b", "")),
                      "12");
}

static void a_live_duplicate_overrides_a_terminating_one(void **state) {
    check_cluster_set(ENDPOINT(1, DRAINING "nodeName: self") ENDPOINT(1, "") ENDPOINT(2, ""), "12");
    check_cluster_set(ENDPOINT(1, "") ENDPOINT(1, DRAINING "nodeName: self") ENDPOINT(2, ""), "12");
}

static void a_zone_shift_changes_weights_and_no_route(void **state) {
    AUTO(pipeline_release) struct pipeline pipeline;
    pipeline_init(&pipeline);
    put_yaml(pipeline.cluster, KIND_NODE, "{metadata: {name: self, labels: {" ZONE_LABEL ": a}}}");
    for (unsigned index = 0; index < 100; index++)
        put_service(pipeline.cluster, index,
                    index % 2 ? ENDPOINT(1, "zone: a") ENDPOINT(2, "zone: b")
                              : ENDPOINT(1, "zone: a," HINTS("name: a", ""))
                                    ENDPOINT(2, "zone: b," HINTS("name: b", "")));
    AUTO(plan_update_release) struct plan_update first = pipeline_compute_plans(&pipeline);
    put_yaml(pipeline.cluster, KIND_SHIFT,
             "{metadata: {name: z}, spec: {zone: a, expiresAt: '2030-01-01T00:00:00Z'}}");
    AUTO(plan_update_release) struct plan_update update = pipeline_compute_plans(&pipeline);

    assert_int_equal(update.routes.count, 0);
    assert_true(update.has_new_weights);
    assert_int_equal(update.transitions, TRANSITION_MOVE_PENDING | TRANSITION_DESELECTED);
    assert_int_equal(HASH_COUNT(pipeline.router.planner.pool.profiles), 2);
    FOR_EACH_HASHED(set, pipeline.router.planner.pool.bucket_sets)
        assert_memory_equal(set->weights, ((uint32_t[]){0, 1}), 2 * sizeof(uint32_t));
    assert_int_equal(router_get_stats(&pipeline.router).endpoints_excluded, 100);
}

static void an_ejection_changes_one_route_and_resets_nothing(void **state) {
    AUTO(pipeline_release) struct pipeline pipeline;
    pipeline_init(&pipeline);
    for (unsigned index = 0; index < 3; index++)
        put_service(pipeline.cluster, index, ENDPOINT(1, "") ENDPOINT(2, ""));
    AUTO(plan_update_release) struct plan_update first = pipeline_compute_plans(&pipeline);
    struct address address = address_from_wire(IPV4, (uint8_t[]){1, 0, 0, 1});
    set_ejected(&pipeline, "default/s1", "", address, 80, true);
    assert_true(
        router_has_urgent_change(&pipeline.router, &pipeline.inputs, &(struct cluster_changes){}));
    AUTO(plan_update_release) struct plan_update update = pipeline_compute_plans(&pipeline);

    assert_int_equal(update.routes.count, 1);
    assert_string_equal(route_get_service_key(update.routes.items[0].route), "default/s1");
    const struct port_plan *plan = route_get_port(update.routes.items[0].route)->plan;
    const struct backend_state *ejected = port_plan_get_state(plan, &plan->backends[0]);
    assert_int_equal(ejected->exclusion, EXCLUSION_EJECTED);
    assert_int_equal(ejected->flow_action, FLOWS_MOVE_PENDING);
    assert_false(
        router_has_urgent_change(&pipeline.router, &pipeline.inputs, &(struct cluster_changes){}));
}

static void changes_during_a_sync_belong_to_the_next(void **state) {
    struct cluster *cluster = cluster_new("self");
    put_service(cluster, 0, "");
    cluster_remove(cluster, KIND_SERVICE, "default/s0");
    cluster_remove(cluster, KIND_SLICE, "default/e0");
    struct cluster_changes changes = cluster_take_changes(cluster);
    put_service(cluster, 0, "");
    cluster_remove(cluster, KIND_SERVICE, "default/s0");
    cluster_remove(cluster, KIND_SLICE, "default/e0");
    cluster_release_changes(cluster, &changes);

    changes = cluster_take_changes(cluster);
    assert_int_equal(changes.services.count, 1);
    assert_ptr_equal(changes.services.items[0].service,
                     cluster_find(cluster, KIND_SERVICE, "default/s0"));
    cluster_release_changes(cluster, &changes);
    assert_null(cluster_find(cluster, KIND_SERVICE, "default/s0"));
    cluster_free(cluster);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shared_weights_select_what_the_rules_say),
        cmocka_unit_test(incremental_plans_equal_those_of_a_fresh_start),
        cmocka_unit_test(hints_narrow_the_cluster_set),
        cmocka_unit_test(a_live_duplicate_overrides_a_terminating_one),
        cmocka_unit_test(a_zone_shift_changes_weights_and_no_route),
        cmocka_unit_test(an_ejection_changes_one_route_and_resets_nothing),
        cmocka_unit_test(changes_during_a_sync_belong_to_the_next),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
