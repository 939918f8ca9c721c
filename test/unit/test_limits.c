#include "support.h"

#include "base/intern.h"
#include "routing/limits.h"

/* A Service with one frontend and no endpoints, whose size comes from its source ranges. From
 * `index` 10 on it is in the namespace "other". */
static void put_service_of_size(struct cluster *cluster, unsigned index, uint64_t size) {
    struct service_spec *spec = NEW(struct service_spec);
    struct address address = address_from_wire(IPV4, &(uint32_t){htonl(0x0a600001 + index)});
    PUSH(spec->cluster_ips, address);
    PUSH(spec->ports,
         (struct port){.name = intern_string(""), .number = 80, .protocol = IPPROTO_TCP});
    while (spec->source_ranges.count + FRONTEND_SIZE < size)
        PUSH(spec->source_ranges, (struct cidr){.address = address_make_any(IPV6)});
    AUTO_FREE char *key = format_string("%s/s%u", index < 10 ? "default" : "other", index);
    cluster_put_service(cluster, key, spec);
}

static size_t count_new_refusals(struct pipeline *pipeline) {
    AUTO(plan_update_release) struct plan_update update = pipeline_compute_plans(pipeline);
    return update.refusals.count;
}

static bool is_served(const struct pipeline *pipeline, const char *key) {
    return router_find_plan(&pipeline->router, cluster_find(pipeline->cluster, KIND_SERVICE, key));
}

static void size_counts_every_frontend_in_its_family(void **state) {
    struct cluster *cluster = cluster_new("self");
    put_yaml(cluster, KIND_SERVICE,
             "{metadata: {name: s}, spec: {clusterIPs: [10.96.0.1, 'fd00::1'], type: NodePort,"
             "externalIPs: [1.0.0.1, 1.0.0.2], ports: [{name: a, port: 1, nodePort: 30001}, {name: "
             "b, port: 2}]}}");
    put_yaml(cluster, KIND_SLICE,
             "{metadata: {name: e, labels: {kubernetes.io/service-name: s}}, addressType: IPv4,"
             "endpoints: [{addresses: [10.0.0.1]}, {addresses: [10.0.0.2]}]}");
    const struct service *service = cluster_find(cluster, KIND_SERVICE, "default/s");
    assert_int_equal(limits_get_service_size(service, false), 7 * (2 + 5) + 3 * 5);
    assert_int_equal(limits_get_service_size(service, true), 3 * (2 + 5) + 3 * 5);
    cluster_free(cluster);
}

static void a_refused_service_keeps_its_last_plan_and_is_reported_once(void **state) {
    AUTO(pipeline_release) struct pipeline pipeline;
    pipeline_init(&pipeline);
    put_service_of_size(pipeline.cluster, 0, SERVICE_SIZE_LIMIT);
    put_service_of_size(pipeline.cluster, 1, SERVICE_SIZE_LIMIT + 1);
    assert_int_equal(count_new_refusals(&pipeline), 1);
    assert_true(is_served(&pipeline, "default/s0"));
    assert_false(is_served(&pipeline, "default/s1"));

    put_service_of_size(pipeline.cluster, 0, SERVICE_SIZE_LIMIT + 1);
    assert_int_equal(count_new_refusals(&pipeline), 1);
    assert_true(is_served(&pipeline, "default/s0"));
    assert_int_equal(pipeline.router.refused_services.count, 2);

    cluster_remove(pipeline.cluster, KIND_SERVICE, "default/s0");
    put_service_of_size(pipeline.cluster, 1, 10);
    assert_int_equal(count_new_refusals(&pipeline), 0);
    assert_int_equal(pipeline.router.refused_services.count, 0);
    assert_int_equal(pipeline.router.budget.total_size, 10);
}

static void one_namespace_leaves_capacity_for_others(void **state) {
    AUTO(pipeline_release) struct pipeline pipeline;
    pipeline_init(&pipeline);
    for (unsigned index = 0; index < 3; index++)
        put_service_of_size(pipeline.cluster, index, SERVICE_SIZE_LIMIT - index);
    put_service_of_size(pipeline.cluster, 3, 10);
    assert_int_equal(count_new_refusals(&pipeline), 1);
    assert_false(is_served(&pipeline, "default/s0"));

    cluster_remove(pipeline.cluster, KIND_SERVICE, "default/s3");
    assert_int_equal(count_new_refusals(&pipeline), 0);
    assert_true(is_served(&pipeline, "default/s0"));

    put_service_of_size(pipeline.cluster, 10, SERVICE_SIZE_LIMIT);
    assert_int_equal(count_new_refusals(&pipeline), 0);
    put_service_of_size(pipeline.cluster, 11, 10);
    assert_int_equal(count_new_refusals(&pipeline), 1);
    assert_int_equal(pipeline.router.budget.total_size, TOTAL_SIZE_LIMIT - 3);
}

static void put_node_port_service(struct cluster *cluster, const char *name, int host,
                                  int node_port, const char *external_ips) {
    assert_int_equal(0, put_yaml(cluster, KIND_SERVICE,
                                 "{metadata: {name: %s}, spec: {clusterIP: 10.96.0.%d, type: "
                                 "NodePort, externalIPs: [%s], ports: [{port: 80, nodePort: %d}]}}",
                                 name, host, external_ips, node_port));
}

static void a_refused_service_loses_the_frontends_that_it_releases(void **state) {
    AUTO(pipeline_release) struct pipeline pipeline;
    pipeline_init(&pipeline);
    put_node_port_service(pipeline.cluster, "a", 1, 30080, "1.0.0.1, 1.0.0.2");
    assert_int_equal(count_new_refusals(&pipeline), 0);

    put_node_port_service(pipeline.cluster, "a", 1, 30081, "1.0.0.2");
    struct service *service = cluster_find(pipeline.cluster, KIND_SERVICE, "default/a");
    while (service->spec->source_ranges.count < SERVICE_SIZE_LIMIT)
        PUSH(service->spec->source_ranges, (struct cidr){});
    put_node_port_service(pipeline.cluster, "b", 2, 30080, "");
    assert_int_equal(count_new_refusals(&pipeline), 1);

    AUTO_FREE char *routes = describe_routes(&pipeline.router);
    assert_int_equal(HASH_COUNT(pipeline.router.routes.active), 4);
    assert_non_null(strstr(routes, "NodePort 30080/TCP default/b"));
    assert_non_null(strstr(routes, "10.96.0.1:80/TCP default/a"));
    assert_non_null(strstr(routes, "1.0.0.2:80/TCP default/a"));
    cluster_remove(pipeline.cluster, KIND_SERVICE, "default/a");
    assert_int_equal(count_new_refusals(&pipeline), 0);
    assert_int_equal(HASH_COUNT(pipeline.router.routes.active), 2);
}

static void repeated_addresses_count_once(void **state) {
    struct cluster *cluster = cluster_new("self");
    put_node_port_service(cluster, "a", 1, 30080, "1.0.0.1, 1.0.0.2, 1.0.0.1");
    assert_int_equal(
        limits_get_service_size(cluster_find(cluster, KIND_SERVICE, "default/a"), false),
        4 * FRONTEND_SIZE);
    cluster_free(cluster);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(size_counts_every_frontend_in_its_family),
        cmocka_unit_test(a_refused_service_keeps_its_last_plan_and_is_reported_once),
        cmocka_unit_test(a_refused_service_loses_the_frontends_that_it_releases),
        cmocka_unit_test(repeated_addresses_count_once),
        cmocka_unit_test(one_namespace_leaves_capacity_for_others),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
