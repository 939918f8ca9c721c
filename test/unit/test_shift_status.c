/* The status and Events of a shift on a constructed model. The wall clock starts at the epoch. */
#include "support.h"

#include "controller/conditions.h"
#include "controller/reconcilers.h"
#include "controller/shift_transitions.h"

#define ZONE_B "'zone': 'b'"
#define NOT_READY "conditions: [{type: Ready, status: 'False'}]"

struct fixture {
    struct cluster *cluster;
    struct controller_model model;
    struct agent_report *reports;
    struct marking_report marking;
    struct shift_coverage coverage;
    json_object *object; /* the ZoneShift "s" as the API server stores it */
    struct transition_tracker tracker;
    byte_vector event_reasons;
};

static void record_event(void *context, const struct event *event) {
    struct fixture *fixture = context;
    assert_string_equal(event->object.uid, "uid-1");
    append_string(&fixture->event_reasons, "%s ", event->reason);
}

static void put_node(struct fixture *fixture, const char *name, const char *spec,
                     const char *status) {
    assert_int_equal(put_yaml(fixture->cluster, KIND_NODE,
                              "{metadata: {name: %s, labels: {" ZONE_LABEL ": %c}}, spec: {%s}, "
                              "status: {addresses: [{type: InternalIP, address: 10.0.0.1}], %s}}",
                              name, name[0], spec, status),
                     0);
}

static void store_object(struct fixture *fixture) {
    AUTO_JSON json_object *copy = json_tokener_parse(document_to_json(fixture->object));
    feed_json(fixture->cluster, KIND_SHIFT, copy, false);
    shifts_release(&fixture->model.active_shifts);
    shifts_select_active(fixture->cluster, (struct clock_reading){.wall = fixture->model.now},
                         &(shift_set){}, &fixture->model.active_shifts);
    fixture->marking.coverages.count = fixture->model.active_shifts.count;
}

/* `fields` are JSON members in single quotes. Starts a new generation. */
static void set_spec(struct fixture *fixture, const char *fields) {
    AUTO_FREE char *spec = format_string("{'expiresAt': '1970-01-01T01:00:00Z', %s}", fields);
    document_set(fixture->object, "spec", json_tokener_parse(spec));
    document_set_number(fixture->object, "metadata.generation",
                        document_get_number(fixture->object, "metadata.generation") + 1);
    store_object(fixture);
}

static void set_time(struct fixture *fixture, usec now) {
    fixture->model.now = now;
    store_object(fixture);
}

/* With POLL_AGENT the node confirms the shift; a negative `connection_count` is left out. */
static void set_report(struct fixture *fixture, const char *name, enum poll_result result,
                       int connection_count) {
    struct agent_report *report;
    HASH_FIND_STR(fixture->reports, name, report);
    if (!report) {
        report = NEW(struct agent_report);
        report->node_name = copy_string(name);
        HASH_ADD_STR(fixture->reports, node_name, report);
    }
    fixture->model.agent_reports = fixture->reports;
    report->result = result;
    strings_release(&report->applied_shifts);
    json_object_put(report->connections);
    report->connections = json_object_new_object();
    const char *identity = fixture->model.active_shifts.items[0].identity;
    if (result == POLL_AGENT)
        PUSH(report->applied_shifts, copy_string(identity));
    if (connection_count >= 0)
        json_object_object_add(report->connections, identity,
                               json_object_new_int(connection_count));
}

static void confirm_shift(struct fixture *fixture) {
    set_report(fixture, "a1", POLL_AGENT, 0);
    set_report(fixture, "b1", POLL_AGENT, 0);
}

/* Nodes a1 and b1 have confirmed a shift of zone b, which has no status yet. */
static int set_up(void **state) {
    struct fixture *fixture = NEW(struct fixture);
    fixture->cluster = cluster_new(nullptr);
    fixture->marking =
        (struct marking_report){.state = MARKING_EFFECTIVE, .coverages.items = &fixture->coverage};
    fixture->model = (struct controller_model){
        .cluster = fixture->cluster, .keep_expired = HOUR, .marking = &fixture->marking};
    fixture->tracker = (struct transition_tracker){.emit = record_event, .context = fixture};
    fixture->object = json_tokener_parse("{'metadata': {'name': 's', 'uid': 'uid-1', "
                                         "'resourceVersion': '7'}, 'status': {'conditions': []}}");
    put_node(fixture, "a1", "", "");
    put_node(fixture, "b1", "", "");
    set_spec(fixture, ZONE_B);
    confirm_shift(fixture);
    *state = fixture;
    return 0;
}

static int tear_down(void **state) {
    struct fixture *fixture = *state;
    FOR_EACH_HASHED(report, fixture->reports) {
        UNHASH(fixture->reports, report);
        strings_release(&report->applied_shifts);
        json_object_put(report->connections);
        free(report->node_name);
        free(report);
    }
    transition_tracker_release(&fixture->tracker);
    RELEASE(fixture->event_reasons);
    json_object_put(fixture->object);
    shifts_release(&fixture->model.active_shifts);
    cluster_free(fixture->cluster);
    free(fixture);
    return 0;
}

/* Applies the write of `reconciler`, and returns whether there was one. */
static bool run_reconciler(struct fixture *fixture, const struct reconciler *reconciler) {
    AUTO(api_write_release) struct api_write write = {};
    if (!reconciler->build_write(&fixture->model, "s", &write))
        return false;
    assert_int_equal(write.verb, WRITE_PATCH_STATUS);
    json_object *status = document_get(fixture->object, "status");
    json_object_object_foreach(document_get(write.body, "status"), field, value) {
        if (value)
            json_object_object_add(status, field, json_object_get(value));
        else
            json_object_object_del(status, field);
    }
    store_object(fixture);
    return true;
}

/* Also checks that one write suffices. */
static void update_status(struct fixture *fixture) {
    if (!run_reconciler(fixture, &shift_state_reconciler))
        run_reconciler(fixture, &shift_confirmation_reconciler);
    assert_false(run_reconciler(fixture, &shift_state_reconciler));
    assert_false(run_reconciler(fixture, &shift_confirmation_reconciler));
}

static const char *get_condition_field(struct fixture *fixture, const char *type,
                                       const char *field) {
    json_object *entry = conditions_find(document_get(fixture->object, "status"), type);
    assert_non_null(entry);
    return document_get_string(entry, field);
}

/* `expected` is like "False NodesPending". */
static void assert_condition(struct fixture *fixture, const char *type, const char *expected) {
    update_status(fixture);
    AUTO_FREE char *actual = format_string("%s %s", get_condition_field(fixture, type, "status"),
                                           get_condition_field(fixture, type, "reason"));
    assert_string_equal(actual, expected);
}

static void assert_field(struct fixture *fixture, const char *path, const char *expected_json) {
    assert_string_equal(document_to_json(document_get(fixture->object, path)), expected_json);
}

static void test_only_silent_nodes_in_the_target_or_not_ready_are_exempt(void **state) {
    struct fixture *fixture = *state;
    set_report(fixture, "b1", POLL_PENDING, -1);
    assert_condition(fixture, "Applied", "False NodesPending");
    set_report(fixture, "b1", POLL_NO_ANSWER, -1);
    assert_condition(fixture, "Applied", "True Confirmed");
    set_report(fixture, "b1", POLL_WRONG_NODE, -1);
    assert_condition(fixture, "Applied", "False NodesPending");

    confirm_shift(fixture);
    fixture->marking.all_services_reason = "a test";
    set_report(fixture, "a1", POLL_NO_ANSWER, -1);
    assert_condition(fixture, "Applied", "False NodesPending");
    assert_field(fixture, "status.unconfirmedNodes", "[\"a1 (no answer)\"]");
    put_node(fixture, "a1", "", NOT_READY);
    assert_condition(fixture, "Applied", "True Confirmed");
    assert_field(fixture, "status.confirmedNodes", "1");
    set_report(fixture, "b1", POLL_NO_ANSWER, -1);
    assert_condition(fixture, "Applied", "False NodesPending");
}

static void test_conditions_follow_the_marking(void **state) {
    static const struct {
        enum marking_state state;
        struct shift_coverage coverage;
        bool has_other_proxy, marks_all_services;
        const char *applied, *covered;
    } cases[] = {
        {.state = MARKING_EFFECTIVE,
         .applied = "True Confirmed",
         .covered = "True AllServicesCovered"},
        {.state = MARKING_STARTING, .applied = "False SlicesPending"},
        {.state = MARKING_EFFECTIVE,
         .coverage = {.pending_slices = 1},
         .applied = "False SlicesPending"},
        {.state = MARKING_NO_POLICY,
         .coverage = {.blocked_slices = 1},
         .applied = "False SlicePolicyMissing"},
        {.state = MARKING_NO_POLICY,
         .applied = "True Confirmed",
         .covered = "True AllServicesCovered"},
        {.state = MARKING_FORBIDDEN, .applied = "False SlicesForbidden"},
        {.state = MARKING_DISABLED,
         .applied = "True Confirmed",
         .covered = "False MarkingDisabled"},
        {.state = MARKING_EFFECTIVE,
         .coverage = {.uncovered_count = 1},
         .applied = "True Confirmed",
         .covered = "False UncoveredServices"},
        {.state = MARKING_EFFECTIVE, .has_other_proxy = true, .applied = "False OtherProxy"},
        {.state = MARKING_NO_POLICY,
         .has_other_proxy = true,
         .marks_all_services = true,
         .applied = "False OtherProxy"},
        {.state = MARKING_EFFECTIVE,
         .has_other_proxy = true,
         .marks_all_services = true,
         .applied = "True Confirmed",
         .covered = "True AllServicesCovered"},
    };
    struct fixture *fixture = *state;
    FOR_EACH_IN(test_case, cases, COUNT_OF(cases)) {
        fixture->marking.state = test_case->state;
        fixture->marking.all_services_reason = test_case->marks_all_services ? "a test" : nullptr;
        fixture->coverage = test_case->coverage;
        set_report(fixture, "a1", test_case->has_other_proxy ? POLL_BESIDE_KUBE_PROXY : POLL_AGENT,
                   0);
        assert_condition(fixture, "Applied", test_case->applied);
        assert_condition(fixture, "Covered",
                         string_or_default(test_case->covered, test_case->applied));
    }
}

static void test_zero_connections_need_a_count_from_every_node(void **state) {
    struct fixture *fixture = *state;
    assert_condition(fixture, "Drained", "True NoConnections");
    assert_field(fixture, "status.remainingConnections", "0");
    set_report(fixture, "a1", POLL_AGENT, -1);
    assert_condition(fixture, "Drained", "False NotCounted");
    assert_field(fixture, "status.remainingConnections", "null");
    set_report(fixture, "a1", POLL_NOT_ZONEPROXY, -1);
    assert_condition(fixture, "Drained", "False OtherProxy");
    set_report(fixture, "b1", POLL_AGENT, 3);
    assert_condition(fixture, "Drained", "False ConnectionsRemain");
    assert_non_null(strstr(get_condition_field(fixture, "Drained", "message"), "extend s --drain"));
}

static void test_counts_are_paced_and_conditions_are_not(void **state) {
    struct fixture *fixture = *state;
    set_report(fixture, "a1", POLL_AGENT, 3);
    update_status(fixture);
    set_time(fixture, MINUTE);
    set_report(fixture, "b1", POLL_AGENT, 2);
    assert_false(run_reconciler(fixture, &shift_state_reconciler));
    assert_true(run_reconciler(fixture, &shift_confirmation_reconciler));
    assert_field(fixture, "status.remainingConnections", "5");
    assert_string_equal(get_condition_field(fixture, "Drained", "lastTransitionTime"),
                        "1970-01-01T00:00:00Z");

    confirm_shift(fixture);
    assert_false(run_reconciler(fixture, &shift_confirmation_reconciler));
    assert_true(run_reconciler(fixture, &shift_state_reconciler));
    assert_string_equal(get_condition_field(fixture, "Drained", "lastTransitionTime"),
                        "1970-01-01T00:01:00Z");
}

static void test_new_leader_keeps_applied_only_while_nothing_contradicts_it(void **state) {
    struct fixture *fixture = *state;
    update_status(fixture);
    set_report(fixture, "a1", POLL_PENDING, -1);
    set_report(fixture, "b1", POLL_PENDING, -1);
    assert_condition(fixture, "Applied", "True Confirmed");
    set_report(fixture, "a1", POLL_NO_ANSWER, -1);
    assert_condition(fixture, "Applied", "False NodesPending");

    confirm_shift(fixture);
    update_status(fixture);
    set_report(fixture, "a1", POLL_NOT_ZONEPROXY, -1);
    set_report(fixture, "b1", POLL_PENDING, -1);
    assert_condition(fixture, "Applied", "False NodesPending");

    confirm_shift(fixture);
    update_status(fixture);
    set_spec(fixture, ZONE_B);
    assert_condition(fixture, "Applied", "False NodesPending");
    assert_string_equal(get_condition_field(fixture, "Applied", "observedGeneration"), "2");
}

static void test_selected_nodes_replace_the_spec_and_need_a_new_confirmation(void **state) {
    struct fixture *fixture = *state;
    char *names[] = {"b1", "b2"};
    struct selector_match match = {.selector = "pool=blue",
                                   .node_names = {.items = names, .count = 1}};
    fixture->model.selector_matches = (selector_match_vector){.items = &match, .count = 1};
    set_spec(fixture, "'nodeSelector': 'pool=blue', 'nodes': ['b1']");
    confirm_shift(fixture);
    assert_condition(fixture, "Applied", "True Confirmed");
    assert_false(run_reconciler(fixture, &node_selector_reconciler));

    match.node_names.count = 2;
    assert_true(run_reconciler(fixture, &shift_state_reconciler));
    assert_string_equal(get_condition_field(fixture, "Applied", "status"), "False");
    assert_condition(fixture, "Applied", "False NodesPending");
    assert_int_equal(fixture->model.active_shifts.items[0].shift->nodes.count, 2);

    set_spec(fixture, "'nodeSelector': 'pool=green', 'nodes': ['a1']");
    assert_string_equal(fixture->model.active_shifts.items[0].target, "node a1");
    set_spec(fixture, ZONE_B);
    update_status(fixture);
    assert_field(fixture, "status.nodes", "null");
}

static void test_previous_crd_gets_only_its_own_fields_and_states(void **state) {
    struct fixture *fixture = *state;
    assert_null(shift_state_reconciler.build_warning(&fixture->model));
    document_set(fixture->object, "status", json_object_new_object());
    set_spec(fixture, ZONE_B ", 'returnSeconds': 60");
    set_time(fixture, HOUR);
    update_status(fixture);
    assert_field(fixture, "status",
                 "{\"state\":\"Expired\",\"observedGeneration\":2,\"confirmedNodes\":0,"
                 "\"totalNodes\":0,\"unconfirmedNodes\":[]}");
    AUTO_FREE char *warning = shift_state_reconciler.build_warning(&fixture->model);
    assert_non_null(strstr(warning, "deploy/crd.yaml"));
}

static void test_cordon_needs_another_schedulable_node(void **state) {
    static const struct {
        const char *spec, *status, *expected;
    } cases[] = {
        {"", "", "False CordonsPending"},
        {"", NOT_READY, "False LastSchedulableNodes"},
        {"unschedulable: true", "", "False LastSchedulableNodes"},
        {"taints: [{key: gpu, effect: NoSchedule}]", "", "False LastSchedulableNodes"},
        {"taints: [{key: gpu, effect: PreferNoSchedule}]", "", "False CordonsPending"},
    };
    struct fixture *fixture = *state;
    set_spec(fixture, ZONE_B ", 'cordon': true");
    FOR_EACH_IN(test_case, cases, COUNT_OF(cases)) {
        put_node(fixture, "a1", test_case->spec, test_case->status);
        assert_condition(fixture, "Cordoned", test_case->expected);
    }
    put_node(fixture, "a1", "taints: [{key: gpu, effect: NoSchedule}]", "");
    put_node(fixture, "b1", "unschedulable: true, taints: [{key: gpu, effect: NoSchedule}]", "");
    assert_condition(fixture, "Cordoned", "True NodesCordoned");
}

/* `expected_reasons` are those since the last call, each followed by a space. */
static void assert_events(struct fixture *fixture, const char *expected_reasons) {
    transition_tracker_update(&fixture->tracker, fixture->cluster, fixture->model.now);
    assert_string_equal(string_or_default(fixture->event_reasons.items, ""), expected_reasons);
    RELEASE(fixture->event_reasons);
}

static void replace_leader(struct fixture *fixture) {
    transition_tracker_release(&fixture->tracker);
    fixture->tracker.has_baseline = false;
}

static void test_events_repeat_neither_for_a_generation_nor_for_a_leader(void **state) {
    struct fixture *fixture = *state;
    assert_events(fixture, "");
    update_status(fixture);
    assert_events(fixture, "Applied Drained ");
    replace_leader(fixture);
    assert_events(fixture, "");

    set_spec(fixture, ZONE_B);
    update_status(fixture);
    assert_events(fixture, "");
    confirm_shift(fixture);
    update_status(fixture);
    assert_events(fixture, "");

    set_report(fixture, "a1", POLL_NO_ANSWER, -1);
    update_status(fixture);
    assert_events(fixture, "");
    set_time(fixture, MINUTE);
    assert_events(fixture, "NotApplied ");
    replace_leader(fixture);
    assert_events(fixture, "");
    set_time(fixture, 2 * MINUTE);
    assert_events(fixture, "");

    set_time(fixture, HOUR);
    update_status(fixture);
    assert_events(fixture, "Expired ");
    cluster_remove(fixture->cluster, KIND_SHIFT, "s");
    assert_events(fixture, "");
}

int main() {
#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(test_only_silent_nodes_in_the_target_or_not_ready_are_exempt),
        TEST(test_conditions_follow_the_marking),
        TEST(test_zero_connections_need_a_count_from_every_node),
        TEST(test_counts_are_paced_and_conditions_are_not),
        TEST(test_new_leader_keeps_applied_only_while_nothing_contradicts_it),
        TEST(test_selected_nodes_replace_the_spec_and_need_a_new_confirmation),
        TEST(test_previous_crd_gets_only_its_own_fields_and_states),
        TEST(test_cordon_needs_another_schedulable_node),
        TEST(test_events_repeat_neither_for_a_generation_nor_for_a_leader),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
