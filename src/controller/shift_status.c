/* Writes the status of shifts. A change of the state, the selected nodes or a condition is written
 * at once. A change of only counts and messages is paced, because the API server sends every write
 * to the watch of every agent. */
#include "controller/conditions.h"
#include "controller/reconcilers.h"
#include "controller/shift_conditions.h"

constexpr usec COUNT_INTERVAL_PER_NODE = 2 * MILLISECOND;

enum status_change { STATUS_UNCHANGED, STATUS_CHANGE_PACED, STATUS_CHANGE_URGENT };

static const char *get_state_name(const struct controller_model *model, const struct shift *shift) {
    enum shift_state state = shift_get_state(&model->active_shifts, shift, model->now);
    /* The previous CRD rejects Returning. */
    if (!shift_has_current_schema(shift) && shift->expires <= model->now)
        state = SHIFT_EXPIRED;
    return shift_state_to_string(state);
}

static void set_node_counts(json_object *status, const struct confirmations *confirmations) {
    document_set_number(status, "confirmedNodes", confirmations->confirmed_count);
    document_set_number(status, "totalNodes", confirmations->total_count);
    document_set(status, "unconfirmedNodes", document_from_strings(&confirmations->unconfirmed));
}

/* Without a valid match the stored list stays, because agents use it until the shift has ended. */
static void set_selected_nodes(json_object *status, const struct controller_model *model,
                               const struct shift *shift) {
    const struct selector_match *match =
        selector_matches_find(&model->selector_matches, shift->node_selector);
    if (string_is_empty(shift->node_selector)) {
        document_set(status, "nodeSelector", nullptr);
        document_set(status, "nodes", nullptr);
    } else if (match && !match->is_invalid) {
        document_set_string(status, "nodeSelector", match->selector);
        document_set(status, "nodes", document_from_strings(&match->node_names));
    }
}

static void clear_progress(json_object *status) {
    static const char *const fields[] = {"remainingConnections", "slices", "uncoveredServices",
                                         "uncoveredCount"};
    FOR_EACH_IN(field, fields, COUNT_OF(fields))
        document_set(status, *field, nullptr);
}

static void set_progress(json_object *status, const struct marking_report *marking,
                         const struct shift_progress *progress) {
    /* An incomplete count is a lower bound, so it must not be reported as 0. */
    int64_t connection_count = progress->confirmations->connection_count;
    const struct shift_coverage *coverage = progress->coverage;
    if (connection_count ||
        (confirmations_have_all_connections(progress->confirmations) && !coverage->blocked_slices))
        document_set_number(status, "remainingConnections", connection_count);

    document_set_string(status, "slices.marking", marking_state_to_string(marking->state));
    document_set_bool(status, "slices.allServices", marking->all_services_reason != nullptr);
    document_set_number(status, "slices.marked", coverage->marked_slices);
    document_set_number(status, "slices.pending", coverage->pending_slices);
    document_set_number(status, "uncoveredCount", coverage->uncovered_count);
    FOR_EACH(service, coverage->uncovered) {
        json_object *entry = document_append(status, "uncoveredServices");
        document_set_string(entry, "service", service->key);
        document_set_string(entry, "reason", service->reason);
    }
}

static bool is_field_stored(const struct shift *shift, json_object *status, const char *field) {
    return json_object_equal(document_get(status, field), document_get(shift->status, field));
}

static enum status_change compare_status(const struct shift *shift, json_object *status) {
    static const char *const urgent_fields[] = {"state", "observedGeneration", "nodeSelector",
                                                "nodes"};
    FOR_EACH_IN(field, urgent_fields, COUNT_OF(urgent_fields))
        if (json_object_object_get_ex(status, *field, nullptr) &&
            !is_field_stored(shift, status, *field))
            return STATUS_CHANGE_URGENT;
    if (!conditions_are_equivalent(status, shift->status))
        return STATUS_CHANGE_URGENT;
    json_object_object_foreach(status, field, value) {
        if (!json_object_equal(value, document_get(shift->status, field)))
            return STATUS_CHANGE_PACED;
    }
    return STATUS_UNCHANGED;
}

/* True for a new leader or a new Node, until the first polls have ended, as long as nothing
 * contradicts a stored Applied=True. That stays meanwhile, so the condition does not flap. */
static bool awaits_first_polls(const struct controller_model *model,
                               const struct shift_progress *progress) {
    const struct shift *shift = progress->shift;
    const struct confirmations *nodes = progress->confirmations;
    const struct selector_match *match =
        selector_matches_find(&model->selector_matches, shift->node_selector);
    json_object *applied = conditions_find(shift->status, CONDITION_APPLIED);
    if (!condition_entry_is_true(applied) ||
        document_get_number(applied, "observedGeneration") != shift->generation)
        return false;
    if (match && !shift_has_node_names(shift, &match->node_names))
        return false;
    if (nodes->other_proxy_count &&
        (shift_is_partial(shift) || !model->marking->all_services_reason))
        return false;
    return nodes->unpolled_count && nodes->unpolled_count == nodes->pending_count &&
           !progress->coverage->pending_slices && !progress->coverage->blocked_slices;
}

/* Fills `status` as a merge patch, in which null removes a field. */
static enum status_change build_status(const struct controller_model *model,
                                       const struct shift *shift, json_object *status) {
    const struct active_shift *active = shifts_find(&model->active_shifts, shift->object.key);
    AUTO(confirmations_release) struct confirmations confirmations = {};
    if (active)
        confirmations = confirmations_collect(model, active);
    document_set_string(status, "state", get_state_name(model, shift));
    document_set_number(status, "observedGeneration", shift->generation);
    set_node_counts(status, &confirmations);
    if (!shift_has_current_schema(shift))
        return compare_status(shift, status);

    set_selected_nodes(status, model, shift);
    clear_progress(status);
    if (!active) {
        append_inactive_conditions(status, model, shift);
        return compare_status(shift, status);
    }
    assert(model->marking->coverages.count == model->active_shifts.count);
    struct shift_progress progress = {
        .shift = shift,
        .coverage = &model->marking->coverages.items[active - model->active_shifts.items],
        .confirmations = &confirmations};
    if (awaits_first_polls(model, &progress))
        return STATUS_UNCHANGED;
    if (!shift_is_partial(shift))
        set_progress(status, model->marking, &progress);
    append_active_conditions(status, model, &progress);
    return compare_status(shift, status);
}

static bool build_status_write(const struct controller_model *model, const struct shift *shift,
                               enum status_change handled_change, struct api_write *write) {
    AUTO_JSON json_object *status = check_allocation(json_object_new_object());
    if (build_status(model, shift, status) != handled_change)
        return false;
    api_write_init(write, WRITE_PATCH_STATUS, KIND_SHIFT, shift->object.key, shift->version);
    if (!is_field_stored(shift, status, "state"))
        write->log_message = format_string("shift %s is %s", shift->object.key,
                                           document_get_string(status, "state"));
    document_set(write->body, "status", TAKE(status));
    return true;
}

static bool build_state_write(const struct controller_model *model, const char *key,
                              struct api_write *write) {
    const struct shift *shift = cluster_find(model->cluster, KIND_SHIFT, key);
    if (!shift)
        return false;
    if (model->now - shift->expires - shift->return_window > model->keep_expired) {
        api_write_init(write, WRITE_DELETE, KIND_SHIFT, key, shift->version);
        write->log_message = format_string("removed the expired shift %s", key);
        return true;
    }
    return build_status_write(model, shift, STATUS_CHANGE_URGENT, write);
}

static char *build_schema_warning(const struct controller_model *model) {
    FOR_EACH_OBJECT(shift, shift, model->cluster, KIND_SHIFT)
        if (!shift_has_current_schema(shift))
            return copy_string("the ZoneShift CRD is outdated, so shifts get no conditions and no "
                               "Events; apply deploy/crd.yaml");
    return nullptr;
}

const struct reconciler shift_state_reconciler = {
    .name = "state",
    .list_keys = list_shift_keys,
    .build_write = build_state_write,
    .build_warning = build_schema_warning,
};

static bool build_counts_write(const struct controller_model *model, const char *key,
                               struct api_write *write) {
    const struct shift *shift = cluster_find(model->cluster, KIND_SHIFT, key);
    return shift && build_status_write(model, shift, STATUS_CHANGE_PACED, write);
}

static usec get_counts_interval(const struct controller_model *model) {
    return HASH_COUNT(model->cluster->objects[KIND_NODE]) * COUNT_INTERVAL_PER_NODE;
}

const struct reconciler shift_confirmation_reconciler = {
    .name = "confirmation",
    .list_keys = list_shift_keys,
    .build_write = build_counts_write,
    .get_write_interval = get_counts_interval,
};
