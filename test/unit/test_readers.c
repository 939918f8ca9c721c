#include "readers/backend_index.h"
#include "readers/reader_groups.h"
#include "support.h"

static const struct kind_info route_kind = {
    .name = "HTTPRoute", .type = &k8s__gateway_route__descriptor, .namespaced = true};

struct fixture {
    struct backend_index index;
    struct object_table stores[2];
    struct object_sink sinks[2];
    unsigned change_count;
};

static void count_change(void *context) {
    struct fixture *fixture = context;
    fixture->change_count++;
}

static int set_up_fixture(void **state) {
    struct fixture *fixture = NEW(struct fixture);
    fixture->index = (struct backend_index){
        .changed = {.function = count_change, .context = fixture}, .is_quiet = true};
    for (size_t i = 0; i < COUNT_OF(fixture->stores); i++) {
        fixture->stores[i] = backend_index_make_table(&fixture->index);
        fixture->sinks[i] = object_table_make_sink(&fixture->stores[i], &route_kind);
    }
    *state = fixture;
    return 0;
}

static int tear_down_fixture(void **state) {
    AUTO_FREE struct fixture *fixture = *state;
    FOR_EACH_IN(store, fixture->stores, COUNT_OF(fixture->stores))
        object_table_clear(store);
    return fixture->index.routes_by_backend.buckets ? -1 : 0;
}

/* `rules` is JSON with single quotes, which json-c accepts. NULL deletes the route. */
static void feed_route(const struct object_sink *sink, const char *name, const char *rules) {
    AUTO_FREE char *text =
        format_string("{'metadata': {'namespace': 'shop', 'name': '%s'}, 'spec': {'rules': %s}}",
                      name, string_or_default(rules, "[]"));
    AUTO_JSON json_object *object = json_tokener_parse(text);
    assert_non_null(sink_feed_json(sink, object, rules == nullptr));
}

static void test_only_core_services_are_backends(void **state) {
    struct fixture *fixture = *state;
    feed_route(&fixture->sinks[0], "route",
               "[{}, {'filters': [{}, {'requestMirror': {}},"
               "  {'requestMirror': {'backendRef': {'name': 'mirror'}}},"
               "  {'externalAuth': {'backendRef': {'name': 'auth'}}}],"
               " 'backendRefs': [{}, {'name': 'plain'},"
               "  {'name': 'explicit', 'group': '', 'kind': 'Service', 'namespace': 'other'},"
               "  {'name': 'knative', 'group': 'serving.knative.dev', 'kind': 'Service'},"
               "  {'name': 'bucket', 'kind': 'Bucket', 'namespace': 'other',"
               "   'filters': [{'requestMirror': {'backendRef': {'name': 'nested'}}}]}]}]");
    const char *expected[] = {"shop/mirror", "shop/auth", "shop/plain", "other/explicit",
                              "shop/nested"};
    FOR_EACH_IN(key, expected, COUNT_OF(expected))
        assert_true(backend_index_contains(&fixture->index, *key));
    assert_int_equal(fixture->change_count, COUNT_OF(expected));
}

static void test_only_a_changed_answer_is_a_change(void **state) {
    struct fixture *fixture = *state;
    const char *rules = "[{'backendRefs': [{'name': 'web'}, {'name': 'web'}]}]";
    feed_route(&fixture->sinks[0], "route", rules);
    feed_route(&fixture->sinks[0], "route", rules);
    feed_route(&fixture->sinks[1], "route", rules);
    feed_route(&fixture->sinks[0], "route", nullptr);
    feed_route(&fixture->sinks[0], "unknown", nullptr);
    assert_int_equal(fixture->change_count, 1);
    feed_route(&fixture->sinks[1], "route", "[]");
    assert_int_equal(fixture->change_count, 2);
    assert_false(backend_index_contains(&fixture->index, "shop/web"));
}

static void test_a_list_removes_absent_routes_and_keeps_undecodable_ones(void **state) {
    struct fixture *fixture = *state;
    const struct object_sink *sink = &fixture->sinks[0];
    feed_route(sink, "absent", "[{'backendRefs': [{'name': 'removed'}, {'name': 'moved'}]}]");
    feed_route(sink, "undecodable", "[{'backendRefs': [{'name': 'kept'}]}]");
    fixture->change_count = 0;
    sink->begin_list(sink);
    feed_route(sink, "undecodable", "[{'backendRefs': 7}]");
    feed_route(sink, "new", "[{'backendRefs': [{'name': 'moved'}]}]");
    sink->end_list(sink);
    assert_false(backend_index_contains(&fixture->index, "shop/removed"));
    assert_int_equal(fixture->change_count, 1);
}

static void test_a_shared_group_counts_only_with_its_route_resource(void **state) {
    char *groups[] = {"apps", "eks.amazonaws.com", "kuma.io"};
    struct served_resource resource = {.group = "eks.amazonaws.com",
                                       .api_version = "eks.amazonaws.com/v1",
                                       .plural = "nodediagnostics"};
    struct api_catalog catalog = {.groups = {.items = groups, .count = 2},
                                  .resources = {.items = &resource, .count = 1}};
    assert_true(reader_group_needs_resources(resource.group));
    assert_null(reader_groups_find_reason(&catalog));
    resource.plural = "targetgroupbindings";
    assert_string_equal(reader_groups_find_reason(&catalog),
                        "the API resource targetgroupbindings.eks.amazonaws.com is installed");
    catalog.groups.count = 3;
    assert_string_equal(reader_groups_find_reason(&catalog), "the API group kuma.io is installed");
}

#define INDEX_TEST(test) cmocka_unit_test_setup_teardown(test, set_up_fixture, tear_down_fixture)

int main() {
    const struct CMUnitTest tests[] = {
        INDEX_TEST(test_only_core_services_are_backends),
        INDEX_TEST(test_only_a_changed_answer_is_a_change),
        INDEX_TEST(test_a_list_removes_absent_routes_and_keeps_undecodable_ones),
        cmocka_unit_test(test_a_shared_group_counts_only_with_its_route_resource),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
