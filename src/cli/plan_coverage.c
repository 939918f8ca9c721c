#include "cli/plan_coverage.h"

#include "marking/slice_marker.h"

#define NO_CONTROLLER "NoController"

static void on_readers_changed(void *has_changed) {
    *(bool *)has_changed = true;
}

/* Returns MARKING_STARTING if no controller has published a result. */
static enum marking_state get_published_state(struct shift_session *session) {
    const char *name = shift_get_lease_annotation(session, SLICE_MARKING_ANNOTATION);
    for (enum marking_state state = MARKING_EFFECTIVE; state <= MARKING_FORBIDDEN; state++)
        if (strings_equal(name, marking_state_to_string(state)))
            return state;
    return MARKING_STARTING;
}

static enum slice_scope get_published_scope(struct shift_session *session) {
    const char *name = shift_get_lease_annotation(session, SLICE_SCOPE_ANNOTATION);
    return strings_equal(name, "all") ? SLICE_SCOPE_ALL : SLICE_SCOPE_AUTO;
}

static void add_coverage(json_object *plan, const struct marking_report *report,
                         uint32_t shift_rank, const char *state_name) {
    const struct shift_coverage *coverage = &report->coverages.items[shift_rank];
    document_set_string(plan, "slices.marking", state_name);
    document_set_bool(plan, "slices.allServices", report->all_services_reason != nullptr);
    document_set_number(plan, "slices.marked", coverage->marked_slices + coverage->pending_slices);
    document_set_number(plan, "uncoveredCount", coverage->uncovered_count);
    document_set(plan, "uncoveredServices", json_object_new_array());
    FOR_EACH(service, coverage->uncovered) {
        json_object *entry = document_append(plan, "uncoveredServices");
        bool is_blocked = strings_equal(service->reason, marking_state_to_string(report->state));
        document_set_string(entry, "service", service->key);
        document_set_string(entry, "reason", is_blocked ? state_name : service->reason);
    }
}

void plan_coverage_compute(struct plan_coverage *coverage, struct shift_session *session,
                           const struct shift *shift, const shift_set *after, json_object *plan) {
    const struct active_shift *active = shifts_find(after, shift->object.key);
    if (!active || shift_is_partial(shift))
        return;
    bool has_changed = false;
    struct slice_readers *readers = slice_readers_open(
        &session->api, true,
        (struct callback){.function = on_readers_changed, .context = &has_changed});
    enum marking_state state = get_published_state(session);
    while (!slice_readers_have_synced(readers)) {
        has_changed = false;
        loop_run_until(&has_changed);
    }
    const char *state_name = marking_state_to_string(state);
    if (state == MARKING_STARTING) {
        state = MARKING_NO_POLICY;
        state_name = shift_may_trust_status(session) ? "Unknown" : NO_CONTROLLER;
    }
    struct mark_settings settings =
        build_mark_settings(state, get_published_scope(session), readers);
    coverage->shift_rank = (uint32_t)(active - after->items);
    mark_table_update(&coverage->table, session->cluster, &(struct cluster_changes){}, after,
                      &settings);
    add_coverage(plan, &coverage->table.report, coverage->shift_rank, state_name);
    slice_readers_free(readers);
}

bool plan_coverage_marks_service(const struct plan_coverage *coverage,
                                 const struct service *service) {
    if (service->id >= coverage->table.entries.count)
        return false;
    FOR_EACH(entry, coverage->table.entries.items[service->id].plan.outcomes)
        if (entry->shift_rank == coverage->shift_rank && entry->outcome != OUTCOME_MARKED &&
            entry->outcome != OUTCOME_PENDING)
            return false;
    return true;
}

void plan_coverage_release(struct plan_coverage *coverage) {
    mark_table_release(&coverage->table);
}

static const char *describe_marking_state(const char *state_name) {
    if (strings_equal(state_name, NO_CONTROLLER))
        return "no controller is running";
    if (strings_equal(state_name, marking_state_to_string(MARKING_NO_POLICY)))
        return "deploy/slice-policy.yaml is not applied, or has no effect";
    if (strings_equal(state_name, marking_state_to_string(MARKING_FORBIDDEN)))
        return "the controller lacks the rights of deploy/controller-rbac.yaml";
    if (strings_equal(state_name, marking_state_to_string(MARKING_DISABLED)))
        return "the controller has --slice-scope=none";
    return "no controller is known to mark EndpointSlices";
}

void plan_coverage_print(json_object *plan) {
    const char *state_name = document_get_string(plan, "slices.marking");
    if (document_get_bool(plan, "partial"))
        print_coloured(COLOUR_YELLOW, "Ingress controllers, headless DNS and other proxies do not "
                                      "follow a partial shift.");
    if (!state_name)
        return;
    size_t slice_count = (size_t)document_get_number(plan, "slices.marked");
    if (!strings_equal(state_name, marking_state_to_string(MARKING_EFFECTIVE)))
        print_coloured(
            COLOUR_YELLOW,
            "Ingress controllers, headless DNS and other proxies do not follow, because %s.",
            describe_marking_state(state_name));
    else if (slice_count)
        print_line("The controller marks %zu %s%s.", slice_count,
                   select_plural(slice_count, "EndpointSlice", "EndpointSlices"),
                   document_get_bool(plan, "slices.allServices")
                       ? ""
                       : ", and those of all Services if a node runs another proxy");
    shift_print_uncovered("The shift", document_get(plan, "uncoveredServices"),
                          (size_t)document_get_number(plan, "uncoveredCount"));
}
