#include "support.h"

#include "snapshot/records.h"

struct agent_copy {
    struct pipeline pipeline;
    struct snapshot_state state;
    char *versions[KIND_COUNT];
    uint64_t health_version;
};

static void open_copy(struct agent_copy *copy) {
    *copy = (struct agent_copy){};
    pipeline_init(&copy->pipeline);
    copy->state = (struct snapshot_state){.cluster = copy->pipeline.cluster,
                                          .health = &copy->pipeline.health};
    for (enum kind kind = 0; kind < KIND_COUNT; kind++)
        copy->state.versions[kind] = &copy->versions[kind];
}

static void close_copy(struct agent_copy *copy) {
    pipeline_release(&copy->pipeline);
    FOR_EACH_IN(version, copy->versions, KIND_COUNT)
        free(*version);
}

static void append_changes(struct agent_copy *copy, byte_vector *journal) {
    struct cluster_changes changes = cluster_take_changes(copy->state.cluster);
    records_write_changes(&copy->state, &changes, copy->health_version, journal);
    copy->health_version = copy->state.health->version;
    cluster_release_changes(copy->state.cluster, &changes);
}

static char *compute_routes(struct agent_copy *copy) {
    AUTO(plan_update_release) struct plan_update update = pipeline_compute_plans(&copy->pipeline);
    return describe_routes(&copy->pipeline.router);
}

static void a_journal_gives_the_same_routes_again(void **state) {
    for (unsigned seed = 0; seed < 200; seed++) {
        struct agent_copy original, restored;
        AUTO(bytes_release) byte_vector journal = {};
        open_copy(&original);
        open_copy(&restored);
        random_seed(seed);
        for (int i = 1; i <= 3; i++)
            put_yaml(original.state.cluster, KIND_NODE, "{metadata: {name: n%d}}", i);
        for (unsigned step = 0; step < 120; step++) {
            pipeline_change_at_random(&original.pipeline);
            append_changes(&original, &journal);
            if (step == seed % 100) {
                journal.count = 0;
                records_write_all(&original.state, &journal, (struct callback){});
            }
        }
        size_t complete_size = journal.count;
        APPEND(journal, "\x40\0\0\0torn", 8);
        assert_int_equal(records_read(&restored.state, journal.items, journal.count),
                         complete_size);
        AUTO_FREE char *expected = compute_routes(&original);
        AUTO_FREE char *actual = compute_routes(&restored);
        assert_string_equal(actual, expected);
        close_copy(&original);
        close_copy(&restored);
    }
}

static void a_change_journals_only_its_own_slice(void **state) {
    struct agent_copy copy;
    AUTO(bytes_release) byte_vector journal = {};
    open_copy(&copy);
    for (unsigned step = 0; step <= 20; step++) {
        put_yaml(
            copy.state.cluster, KIND_SLICE,
            "{metadata: {name: s%u, labels: {kubernetes.io/service-name: s}}, addressType: IPv4,"
            "endpoints: [{addresses: [10.0.0.1], nodeName: node-%u.}]}",
            step % 20, step);
        journal.count = 0;
        append_changes(&copy, &journal);
    }
    const char *node = memmem(journal.items, journal.count, "node-", 5);
    assert_string_equal(node, "node-20.");
    assert_null(memmem(node + 1, journal.count - (size_t)(node + 1 - journal.items), "node-", 5));
    close_copy(&copy);
}

static void the_eject_annotation_and_the_source_label_are_restored(void **state) {
    struct agent_copy original;
    AUTO(bytes_release) byte_vector journal = {};
    open_copy(&original);
    put_yaml(original.state.cluster, KIND_SERVICE,
             "{metadata: {name: s, annotations: {zoneproxy.io/eject: never}},"
             "spec: {clusterIP: 10.96.0.1, ports: [{port: 80}]}}");
    put_yaml(original.state.cluster, KIND_SHIFT,
             "{metadata: {name: z, labels: {zoneproxy.io/source: pool-drain}},"
             "spec: {nodes: [n1], expiresAt: '2030-01-01T00:00:00Z'}}");
    append_changes(&original, &journal);
    struct agent_copy restored;
    open_copy(&restored);
    assert_int_equal(records_read(&restored.state, journal.items, journal.count), journal.count);
    const struct service *service = cluster_find(restored.state.cluster, KIND_SERVICE, "default/s");
    assert_true(service->spec->ignores_ejections);
    const struct shift *shift = cluster_find(restored.state.cluster, KIND_SHIFT, "z");
    assert_true(strings_equal(shift->source, "pool-drain"));
    close_copy(&restored);
    close_copy(&original);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_journal_gives_the_same_routes_again),
        cmocka_unit_test(a_change_journals_only_its_own_slice),
        cmocka_unit_test(the_eject_annotation_and_the_source_label_are_restored),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
