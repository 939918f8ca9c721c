/* shift extend and cancel. */
#include "cli/shift.h"

/* How long `cancel --rebalance` gives the agents to read the field before the deletion. */
constexpr usec PROPAGATION_TIMEOUT = 3 * SECOND;

static int check_operand(struct shift_session *session) {
    if (string_is_empty(session->operand) != session->options.all)
        return SHIFT_FAIL(session, EXIT_USAGE, "name a zone or a shift; see zoneproxy shift list");
    return EXIT_SUCCESS;
}

static bool changes_drain(const struct shift_session *session) {
    return shift_has_flag(session, "drain") || shift_has_flag(session, "drain-idle") ||
           shift_has_flag(session, "rebalance");
}

static bool changes_amount(const struct shift_session *session) {
    return shift_has_amount_flag(session) || shift_has_flag(session, "min-remaining");
}

static int check_extension(struct shift_session *session) {
    int status = check_operand(session);
    if (status != EXIT_SUCCESS)
        return status;
    if (shift_has_flag(session, "for"))
        status = shift_check_duration(session);
    else if (!changes_drain(session) && !changes_amount(session) &&
             !shift_has_flag(session, "comment"))
        status = SHIFT_FAIL(session, EXIT_USAGE,
                            "give at least one of --for, --drain, --drain-idle, --rebalance, "
                            "--percent, --max-share, --min-remaining and --comment");
    return status == EXIT_SUCCESS ? shift_check_wait_flags(session) : status;
}

/* A shift's own name takes precedence over a zone of that name. The shift of a drain's batch is
 * selected with that of its pool. */
static bool is_selected(const struct shift_session *session, const struct shift *shift) {
    if (session->options.all)
        return true;
    const struct shift *pool_shift = shift_find_pool_shift(session, shift);
    if (pool_shift && strings_equal(pool_shift->object.key, session->operand))
        return true;
    if (cluster_find(session->cluster, KIND_SHIFT, session->operand))
        return strings_equal(shift->object.key, session->operand);
    return shift->zone && strings_equal(shift->zone->name, session->operand);
}

static int report_no_match(struct shift_session *session) {
    AUTO(strings_release) string_vector names = {};
    FOR_EACH(applied, session->active_shifts)
        PUSH(names, format_string("%s (%s)", applied->name, applied->target));
    AUTO_FREE char *joined = strings_join(&names, ", ");
    return SHIFT_FAIL(session, EXIT_FAILURE,
                      "no active shift has the name or zone \"%s\"; active: %s", session->operand,
                      string_or_default(joined, "none"));
}

/* One that has expired must pass the checks of `start` again. A drain's shifts are omitted, because
 * the controller would undo a change. */
static void list_unexpired_matches(const struct shift_session *session, string_vector *names) {
    FOR_EACH_OBJECT(shift, shift, session->cluster, KIND_SHIFT)
        if (is_selected(session, shift) && shift->expires > session->now &&
            !shift_get_pool_drain_name(shift))
            PUSH(*names, copy_string(shift->object.key));
}

/* Whether `start` has created a full shift beside the partial `shift`, and the operand selects
 * both. */
static bool is_superseded(const struct shift_session *session, const struct shift *shift) {
    if (!shift->zone || !shift_is_partial(shift))
        return false;
    const struct shift *full_shift =
        shift_find_by_zone(session, shift->zone->name, shift->type, ONLY_FULL);
    return full_shift && is_selected(session, full_shift);
}

/* An amount applies to exactly one shift. Other changes skip a superseded partial shift, so that
 * its expiry cannot block the extension of the full one. */
static int select_shifts_to_extend(struct shift_session *session, string_vector *names) {
    AUTO(strings_release) string_vector matches = {};
    list_unexpired_matches(session, &matches);
    if (!matches.count)
        return report_no_match(session);
    if (changes_amount(session) && matches.count > 1) {
        AUTO_FREE char *joined = strings_join(&matches, ", ");
        return SHIFT_FAIL(
            session, EXIT_FAILURE,
            "--percent, --max-share and --min-remaining change one shift, but zone %s "
            "has several; name one of: %s",
            session->operand, joined);
    }
    FOR_EACH(name, matches)
        if (!is_superseded(session, cluster_find(session->cluster, KIND_SHIFT, *name)))
            PUSH(*names, copy_string(*name));
    return EXIT_SUCCESS;
}

/* Also updates the session's copy of each shift. */
static int patch_shifts(struct shift_session *session, const string_vector *names,
                        json_object *patch) {
    FOR_EACH(name, *names) {
        AUTO_JSON json_object *stored = nullptr;
        const struct shift *shift;
        int status = shift_session_write(session, "PATCH", *name, patch, &stored);
        if (status == EXIT_SUCCESS)
            status = shift_session_add(session, stored, &shift);
        shift_session_select_active(session);
        if (status != EXIT_SUCCESS)
            return status;
        if (document_get(patch, "spec.expiresAt") && !session->json)
            print_line("%s now lasts until %s.", *name, timestamp_to_string(shift->expires).text);
        AUTO_FREE char *effect = shift_describe_effect(shift);
        if (shift_has_amount_flag(session) && !session->json)
            print_line("%s: %s.", *name, effect);
        status = shift_check_stored_fields(session, patch, stored);
        if (status != EXIT_SUCCESS)
            return status;
    }
    return EXIT_SUCCESS;
}

static int set_new_expiry(struct shift_session *session, const string_vector *names,
                          json_object *patch) {
    usec expires = shift_compute_expiry(session);
    FOR_EACH(name, *names) {
        const struct shift *shift = cluster_find(session->cluster, KIND_SHIFT, *name);
        if (expires < shift->expires && !session->options.force)
            return SHIFT_FAIL(
                session, EXIT_FAILURE,
                "%s lasts until %s, and --for counts from now; pass --force to shorten it", *name,
                timestamp_to_string(shift->expires).text);
    }
    document_set_string(patch, "spec.expiresAt", timestamp_to_string(expires).text);
    return EXIT_SUCCESS;
}

/* Outdated agents cause only a warning, because they already apply this shift in full. */
static int set_new_amount(struct shift_session *session, const char *name, json_object *patch) {
    shift_set_amount_fields(session, patch, true);
    int status =
        shift_check_amount_change(session, cluster_find(session->cluster, KIND_SHIFT, name));
    if (status == EXIT_SUCCESS)
        status = shift_check_amount_support(session, "PATCH", name, patch);
    return status == EXIT_SUCCESS ? shift_check_agent_versions(session, false) : status;
}

static void print_extended_shifts(struct shift_session *session, const string_vector *names) {
    AUTO_JSON json_object *changed = check_allocation(json_object_new_array());
    FOR_EACH(name, *names) {
        const struct shift *shift = cluster_find(session->cluster, KIND_SHIFT, *name);
        if (!shift) /* cancelled during the wait */
            continue;
        if (session->json) {
            json_object_array_add(changed, shift_to_json(session, shift));
        } else {
            shift_print_coverage(session, shift);
            shift_print_connections(session, shift);
        }
    }
    if (session->json)
        print_json(changed);
}

static int extend_shifts(struct shift_session *session) {
    const struct shift *named = cluster_find(session->cluster, KIND_SHIFT, session->operand);
    if (named && shift_get_pool_drain_name(named))
        return shift_report_pool_drain_owner(session, named);
    AUTO(strings_release) string_vector names = {};
    if (select_shifts_to_extend(session, &names) != EXIT_SUCCESS)
        return EXIT_FAILURE;
    AUTO_JSON json_object *patch = check_allocation(json_object_new_object());
    if (shift_has_flag(session, "for") && set_new_expiry(session, &names, patch) != EXIT_SUCCESS)
        return EXIT_FAILURE;
    if (shift_has_flag(session, "comment"))
        document_set_string(patch, "spec.comment", session->options.comment);
    shift_set_drain_fields(session, patch, true);
    int status =
        changes_amount(session) ? set_new_amount(session, *names.items, patch) : EXIT_SUCCESS;
    if (status == EXIT_SUCCESS)
        status = patch_shifts(session, &names, patch);
    if (status != EXIT_SUCCESS)
        return status;
    if (!shift_has_flag(session, "for") && !session->json)
        FOR_EACH(name, names)
            print_line("Updated %s; its expiry is unchanged.", *name);
    if (session->options.wait)
        status = shift_wait_until_applied(session, &names);
    print_extended_shifts(session, &names);
    return status;
}

static bool is_confirmed_by_all_nodes(const struct shift *shift) {
    int node_count = json_object_get_int(shift_get_status_field(shift, "totalNodes"));
    return node_count &&
           json_object_get_int(shift_get_status_field(shift, "confirmedNodes")) == node_count;
}

/* An agent rebalances by the last version of the shift that it has applied. */
static int request_rebalance(struct shift_session *session) {
    AUTO(strings_release) string_vector names = {};
    list_unexpired_matches(session, &names);
    AUTO_JSON json_object *patch = check_allocation(json_object_new_object());
    shift_set_drain_fields(session, patch, true);
    int status = patch_shifts(session, &names, patch);
    if (status == EXIT_SUCCESS && !session->options.local)
        shift_wait_until(session, &names, is_confirmed_by_all_nodes, PROPAGATION_TIMEOUT);
    return status;
}

static int cancel_shifts(struct shift_session *session) {
    const struct shift *named =
        cluster_find(session->cluster, KIND_SHIFT, string_or_default(session->operand, ""));
    if (named && shift_find_pool_shift(session, named))
        return shift_report_pool_drain_owner(session, named);
    int status = shift_has_flag(session, "rebalance") ? request_rebalance(session) : EXIT_SUCCESS;
    if (status != EXIT_SUCCESS)
        return status;
    AUTO_JSON json_object *changed = check_allocation(json_object_new_array());
    FOR_EACH_OBJECT(shift, shift, session->cluster, KIND_SHIFT) {
        if (!is_selected(session, shift))
            continue;
        if (shift_session_write(session, "DELETE", shift->object.key, nullptr, nullptr) !=
            EXIT_SUCCESS)
            return EXIT_FAILURE;
        AUTO_FREE char *target = shift_target_to_string(shift);
        json_object *description = shift_to_json(session, shift);
        document_set_string(description, "state", "Cancelled");
        document_set_string(description, "progress", "Cancelled");
        json_object_array_add(changed, description);
        if (!session->json)
            print_line("Cancelled %s (%s).", shift->object.key, target);
        shift_pause_pool_drain(session, shift);
    }
    if (!document_get_length(changed) && !session->options.all)
        return report_no_match(session);
    if (session->json)
        print_json(changed);
    return EXIT_SUCCESS;
}

static int run_extend(const struct arguments *arguments) {
    return shift_session_run(arguments, check_extension, extend_shifts);
}

static int run_cancel(const struct arguments *arguments) {
    return shift_session_run(arguments, check_operand, cancel_shifts);
}

static const struct flag extend_flags[] = {
    DURATION_FLAG("for", "how long from now, from 1s to 3d"),
    AMOUNT_FLAGS,
    MIN_REMAINING_FLAG,
    DRAIN_FLAGS,
    {.name = "comment",
     .type = FLAG_STRING,
     .offset = SHIFT_AT(comment),
     .operand = "TEXT",
     .help = "replace the comment"},
    {.name = "force",
     .type = FLAG_BOOL,
     .offset = SHIFT_AT(force),
     .help = "allow an earlier expiry, a second zone or a practice run with a risk"},
    WAIT_FLAGS,
    LOCAL_FLAGS,
    CONNECTION_FLAGS,
};

static const struct flag cancel_flags[] = {
    {.name = "all", .type = FLAG_BOOL, .offset = SHIFT_AT(all), .help = "cancel every shift"},
    DURATION_FLAG("rebalance", "move connections back over this, or never"),
    LOCAL_FLAGS,
    CONNECTION_FLAGS,
};

const struct command shift_extend_command = {
    .name = "shift extend",
    .operands = "ZONE|NAME",
    .operand_limit = 1,
    .summary = "Change a shift's expiry, amount, drain or comment",
    .example = "zoneproxy shift extend us-east-1b --for 2h",
    .flags = &(const struct flag_table)FLAG_TABLE(extend_flags),
    .run = run_extend,
};

const struct command shift_cancel_command = {
    .name = "shift cancel",
    .operands = "ZONE|NAME",
    .operand_limit = 1,
    .summary = "End a shift now",
    .example = "zoneproxy shift cancel us-east-1b",
    .flags = &(const struct flag_table)FLAG_TABLE(cancel_flags),
    .run = run_cancel,
};
