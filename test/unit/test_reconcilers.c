/* Each reconciler on a constructed model. The wall clock starts at the epoch. */
#include "support.h"

#include "controller/reconcilers.h"

#define SHIFTS_PATH "/apis/" SHIFT_API_VERSION "/zoneshifts"
#define EXPIRES_IN_AN_HOUR "expiresAt: '1970-01-01T01:00:00Z'"
#define MIRROR_LABELS "labels: {" SOURCE_LABEL ": arc}"
#define ZONE_B_LABELS "labels: {" ZONE_LABEL ": b, topology.k8s.aws/zone-id: az2}"

struct fixture {
    struct cluster *cluster;
    struct controller_model model;
    struct api_write write; /* the last result of reconcile_key() */
    struct arc_shift arc_shift;
    struct arc_report arc_report;
};

static int set_up(void **state) {
    struct fixture *fixture = NEW(struct fixture);
    fixture->cluster = cluster_new(nullptr);
    fixture->model = (struct controller_model){.cluster = fixture->cluster, .keep_expired = HOUR};
    *state = fixture;
    return 0;
}

static int tear_down(void **state) {
    struct fixture *fixture = *state;
    api_write_release(&fixture->write);
    shifts_release(&fixture->model.active_shifts);
    cluster_free(fixture->cluster);
    free(fixture);
    return 0;
}

/* `metadata` and `fields` are YAML mapping entries. Every object has resourceVersion 7. */
static void put_object(struct fixture *fixture, enum kind kind, const char *name,
                       const char *metadata, const char *fields) {
    assert_int_equal(put_yaml(fixture->cluster, kind,
                              "{metadata: {name: %s, resourceVersion: '7', generation: 1, %s}, %s}",
                              name, metadata, fields),
                     0);
}

static bool is_key_listed(const struct fixture *fixture, const struct reconciler *reconciler,
                          const char *key) {
    AUTO(strings_release) string_vector keys = {};
    reconciler->list_keys(&fixture->model, &keys);
    return strings_contain(&keys, key);
}

/* Returns whether `key` needs a write. */
static bool reconcile_key(struct fixture *fixture, const struct reconciler *reconciler,
                          const char *key) {
    struct controller_model *model = &fixture->model;
    shifts_release(&model->active_shifts);
    shifts_select_active(model->cluster, (struct clock_reading){.wall = model->now}, &(shift_set){},
                         &model->active_shifts);
    api_write_release(&fixture->write);
    bool needs_write = reconciler->build_write(model, key, &fixture->write);
    if (needs_write)
        assert_true(is_key_listed(fixture, reconciler, key));
    return needs_write;
}

static void assert_field(const struct fixture *fixture, const char *path,
                         const char *expected_json) {
    assert_string_equal(document_to_json(document_get(fixture->write.body, path)), expected_json);
}

/* Also checks the version precondition. */
static void assert_write(const struct fixture *fixture, enum write_verb verb, const char *path) {
    assert_int_equal(fixture->write.verb, verb);
    assert_string_equal(fixture->write.path, path);
    if (verb == WRITE_DELETE)
        assert_field(fixture, "preconditions.resourceVersion", "\"7\"");
    else
        assert_field(fixture, "metadata.resourceVersion", verb == WRITE_CREATE ? "null" : "\"7\"");
}

static void test_write_to_a_namespaced_object(void **state) {
    struct fixture *fixture = *state;
    api_write_init(&fixture->write, WRITE_PATCH, KIND_SLICE, "shop/web-1", "7");
    assert_write(fixture, WRITE_PATCH,
                 "/apis/discovery.k8s.io/v1/namespaces/shop/endpointslices/web-1");
}

static void test_deleted_object_needs_no_write(void **state) {
    FOR_EACH_IN(reconciler, reconcilers, reconciler_count)
        assert_false(reconcile_key(*state, *reconciler, "deleted"));
}

static void test_only_schedulable_nodes_of_a_cordoning_shift_are_cordoned(void **state) {
    struct fixture *fixture = *state;
    put_object(fixture, KIND_NODE, "covered", ZONE_B_LABELS, "");
    put_object(fixture, KIND_NODE, "manual", ZONE_B_LABELS, "spec: {unschedulable: true}");
    put_object(fixture, KIND_NODE, "other", "", "");
    put_object(fixture, KIND_SHIFT, "s", "", "spec: {zone: b, " EXPIRES_IN_AN_HOUR "}");
    assert_false(reconcile_key(fixture, &cordon_reconciler, "covered"));

    put_object(fixture, KIND_SHIFT, "s", "",
               "spec: {zone: b, cordon: true, " EXPIRES_IN_AN_HOUR "}");
    assert_false(reconcile_key(fixture, &cordon_reconciler, "manual"));
    assert_false(reconcile_key(fixture, &cordon_reconciler, "other"));
    assert_true(reconcile_key(fixture, &cordon_reconciler, "covered"));
    assert_write(fixture, WRITE_PATCH, "/api/v1/nodes/covered");
    assert_field(fixture, "spec.unschedulable", "true");
    assert_field(fixture, "metadata.annotations", "{\"" CORDON_ANNOTATION "\":\"s\"}");
}

static void test_cordon_of_a_full_shift_precedes_an_older_partial_one(void **state) {
    struct fixture *fixture = *state;
    put_object(fixture, KIND_NODE, "a1", "", "");
    put_object(fixture, KIND_NODE, "b1", ZONE_B_LABELS, "");
    put_object(fixture, KIND_SHIFT, "partial", "creationTimestamp: '1970-01-01T00:00:01Z'",
               "spec: {nodes: [a1], percent: 10, cordon: true, " EXPIRES_IN_AN_HOUR "}");
    assert_true(reconcile_key(fixture, &cordon_reconciler, "a1"));
    put_object(fixture, KIND_SHIFT, "full", "creationTimestamp: '1970-01-01T00:00:02Z'",
               "spec: {zone: b, cordon: true, " EXPIRES_IN_AN_HOUR "}");
    assert_true(reconcile_key(fixture, &cordon_reconciler, "b1"));
    assert_false(reconcile_key(fixture, &cordon_reconciler, "a1"));
}

static void test_only_annotated_nodes_are_uncordoned(void **state) {
    struct fixture *fixture = *state;
    put_object(fixture, KIND_NODE, "annotated",
               ZONE_B_LABELS ", annotations: {" CORDON_ANNOTATION ": s}",
               "spec: {unschedulable: true}");
    put_object(fixture, KIND_NODE, "manual", ZONE_B_LABELS, "spec: {unschedulable: true}");
    put_object(fixture, KIND_NODE, "other", "", "");
    put_object(fixture, KIND_SHIFT, "s", "",
               "spec: {zone: b, cordon: true, " EXPIRES_IN_AN_HOUR "}");
    assert_false(reconcile_key(fixture, &cordon_reconciler, "annotated"));

    fixture->model.now = HOUR;
    assert_false(reconcile_key(fixture, &cordon_reconciler, "manual"));
    assert_true(reconcile_key(fixture, &cordon_reconciler, "annotated"));
    assert_field(fixture, "spec.unschedulable", "false");
    assert_field(fixture, "metadata.annotations", "{\"" CORDON_ANNOTATION "\":null}");
}

static void test_nodes_follow_a_synced_selector(void **state) {
    struct fixture *fixture = *state;
    put_object(fixture, KIND_SHIFT, "s", "",
               "spec: {nodeSelector: pool=blue, nodes: [a], " EXPIRES_IN_AN_HOUR "}");
    assert_false(reconcile_key(fixture, &node_selector_reconciler, "s"));

    char *names[] = {"a", "b"};
    struct selector_match match = {.selector = "pool=blue",
                                   .node_names = {.items = names, .count = 1}};
    fixture->model.selector_matches = (selector_match_vector){.items = &match, .count = 1};
    assert_false(reconcile_key(fixture, &node_selector_reconciler, "s"));
    match.node_names.count = 2;
    assert_true(reconcile_key(fixture, &node_selector_reconciler, "s"));
    assert_write(fixture, WRITE_PATCH, SHIFTS_PATH "/s");
    assert_field(fixture, "spec.nodes", "[\"a\",\"b\"]");
    fixture->model.now = HOUR;
    assert_false(reconcile_key(fixture, &node_selector_reconciler, "s"));
}

static void test_expired_shift_is_deleted_after_its_return_window_and_retention(void **state) {
    struct fixture *fixture = *state;
    put_object(fixture, KIND_SHIFT, "s", "",
               "spec: {zone: a, returnSeconds: 60, " EXPIRES_IN_AN_HOUR "}");
    fixture->model.now = 2 * HOUR + MINUTE;
    assert_true(reconcile_key(fixture, &shift_state_reconciler, "s"));
    assert_field(fixture, "status.state", "\"Expired\"");
    fixture->model.now++;
    assert_true(reconcile_key(fixture, &shift_state_reconciler, "s"));
    assert_write(fixture, WRITE_DELETE, SHIFTS_PATH "/s");
}

static void test_status_of_a_large_cluster_is_bounded_and_paced(void **state) {
    struct fixture *fixture = *state;
    for (int index = 0; index < 500; index++) {
        AUTO_FREE char *name = format_string("node-%d", index);
        put_object(fixture, KIND_NODE, name, "", "");
    }
    put_object(fixture, KIND_SHIFT, "s", "", "spec: {zone: a, " EXPIRES_IN_AN_HOUR "}");
    assert_true(reconcile_key(fixture, &shift_state_reconciler, "s"));
    assert_field(fixture, "status.totalNodes", "500");
    assert_int_equal(
        document_get_length(document_get(fixture->write.body, "status.unconfirmedNodes")), 100);
    assert_int_equal(shift_confirmation_reconciler.get_write_interval(&fixture->model), SECOND);
}

/* Reports an autoshift of az2, in a poll at `time`. */
static void report_autoshift(struct fixture *fixture, usec time) {
    fixture->arc_shift =
        (struct arc_shift){.zone_id = "az2", .comment = "", .type = SHIFT_AUTOSHIFT};
    fixture->arc_report =
        (struct arc_report){.shifts = {.items = &fixture->arc_shift, .count = 1}, .time = time};
    fixture->model.arc_report = &fixture->arc_report;
    fixture->model.arc_report_is_new = true;
    fixture->model.now = time;
}

static void put_mirror(struct fixture *fixture, const char *metadata) {
    put_object(
        fixture, KIND_SHIFT, "arc-az2", metadata,
        "spec: {zone: b, type: Autoshift, comment: AWS ARC, expiresAt: '1970-01-01T00:15:00Z'}");
}

static void test_mirror_is_created_once_its_zone_is_known(void **state) {
    struct fixture *fixture = *state;
    report_autoshift(fixture, 0);
    assert_false(reconcile_key(fixture, &arc_mirror_reconciler, "arc-az2"));
    AUTO_FREE char *warning = arc_mirror_reconciler.build_warning(&fixture->model);
    assert_non_null(strstr(warning, "az2"));

    put_object(fixture, KIND_NODE, "n", ZONE_B_LABELS, "");
    assert_null(arc_mirror_reconciler.build_warning(&fixture->model));
    assert_true(reconcile_key(fixture, &arc_mirror_reconciler, "arc-az2"));
    assert_write(fixture, WRITE_CREATE, SHIFTS_PATH);
    assert_field(fixture, "metadata.name", "\"arc-az2\"");
    assert_field(fixture, "spec.zone", "\"b\"");
    assert_field(fixture, "spec.expiresAt", "\"1970-01-01T00:15:00Z\"");

    fixture->model.arc_report_is_new = false;
    assert_false(is_key_listed(fixture, &arc_mirror_reconciler, "arc-az2"));
    fixture->arc_shift.expires = MINUTE;
    fixture->model.now = MINUTE;
    assert_false(reconcile_key(fixture, &arc_mirror_reconciler, "arc-az2"));
}

static void test_mirror_is_renewed_without_any_node_in_its_zone(void **state) {
    struct fixture *fixture = *state;
    put_mirror(fixture, MIRROR_LABELS);
    report_autoshift(fixture, 5 * MINUTE - 1);
    assert_false(reconcile_key(fixture, &arc_mirror_reconciler, "arc-az2"));
    report_autoshift(fixture, 5 * MINUTE);
    assert_true(reconcile_key(fixture, &arc_mirror_reconciler, "arc-az2"));
    assert_write(fixture, WRITE_PATCH, SHIFTS_PATH "/arc-az2");
    assert_field(fixture, "spec.expiresAt", "\"1970-01-01T00:20:00Z\"");
    assert_null(fixture->write.log_message);
}

static void test_mirror_is_deleted_only_after_a_successful_poll(void **state) {
    struct fixture *fixture = *state;
    put_mirror(fixture, MIRROR_LABELS);
    assert_false(reconcile_key(fixture, &arc_mirror_reconciler, "arc-az2"));
    report_autoshift(fixture, 0);
    fixture->arc_report.shifts.count = 0;
    assert_true(reconcile_key(fixture, &arc_mirror_reconciler, "arc-az2"));
    assert_write(fixture, WRITE_DELETE, SHIFTS_PATH "/arc-az2");
}

static void test_shift_without_the_source_label_is_not_modified(void **state) {
    struct fixture *fixture = *state;
    put_mirror(fixture, "");
    report_autoshift(fixture, 10 * MINUTE);
    assert_false(reconcile_key(fixture, &arc_mirror_reconciler, "arc-az2"));
    fixture->arc_report.shifts.count = 0;
    assert_false(reconcile_key(fixture, &arc_mirror_reconciler, "arc-az2"));
}

/* In a merge patch, null removes a field. */
static bool is_amount_removed(const struct fixture *fixture) {
    const char *spec = document_to_json(document_get(fixture->write.body, "spec"));
    return strstr(spec, "\"percent\":null") && strstr(spec, "\"maxSharePercent\":null");
}

static void test_mirror_keeps_an_amount_only_across_renewals(void **state) {
    struct fixture *fixture = *state;
    put_mirror(fixture, MIRROR_LABELS);
    report_autoshift(fixture, 5 * MINUTE);
    assert_true(reconcile_key(fixture, &arc_mirror_reconciler, "arc-az2"));
    assert_false(is_amount_removed(fixture));
    fixture->arc_shift.type = SHIFT_MANUAL;
    assert_true(reconcile_key(fixture, &arc_mirror_reconciler, "arc-az2"));
    assert_true(is_amount_removed(fixture));
}

static void test_outage_shift_is_full_and_yields_only_to_a_full_autoshift(void **state) {
    struct fixture *fixture = *state;
    struct outage_report report = {
        .state = OUTAGE_ACTIVE, .zone = "b", .is_degraded = true, .comment = "packet loss"};
    fixture->model.outage_report = &report;
    put_object(fixture, KIND_SHIFT, OUTAGE_SHIFT_NAME,
               "labels: {" SOURCE_LABEL ": " OUTAGE_SHIFT_SOURCE "}",
               "spec: {zone: c, type: Autoshift, percent: 10, " EXPIRES_IN_AN_HOUR "}");
    put_object(fixture, KIND_SHIFT, "other", "",
               "spec: {zone: a, type: Autoshift, percent: 10, " EXPIRES_IN_AN_HOUR "}");
    assert_true(reconcile_key(fixture, &outage_reconciler, OUTAGE_SHIFT_NAME));
    assert_write(fixture, WRITE_PATCH, SHIFTS_PATH "/" OUTAGE_SHIFT_NAME);
    assert_true(is_amount_removed(fixture));

    put_object(fixture, KIND_SHIFT, "other", "",
               "spec: {zone: a, type: Autoshift, " EXPIRES_IN_AN_HOUR "}");
    assert_true(reconcile_key(fixture, &outage_reconciler, OUTAGE_SHIFT_NAME));
    assert_write(fixture, WRITE_DELETE, SHIFTS_PATH "/" OUTAGE_SHIFT_NAME);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_write_to_a_namespaced_object, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_deleted_object_needs_no_write, set_up, tear_down),
        cmocka_unit_test_setup_teardown(
            test_only_schedulable_nodes_of_a_cordoning_shift_are_cordoned, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_only_annotated_nodes_are_uncordoned, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(test_nodes_follow_a_synced_selector, set_up, tear_down),
        cmocka_unit_test_setup_teardown(
            test_expired_shift_is_deleted_after_its_return_window_and_retention, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_status_of_a_large_cluster_is_bounded_and_paced, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(test_mirror_is_created_once_its_zone_is_known, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(test_mirror_is_renewed_without_any_node_in_its_zone, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(test_mirror_is_deleted_only_after_a_successful_poll, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(test_shift_without_the_source_label_is_not_modified, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(test_cordon_of_a_full_shift_precedes_an_older_partial_one,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_mirror_keeps_an_amount_only_across_renewals, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(
            test_outage_shift_is_full_and_yields_only_to_a_full_autoshift, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
