/* pool pause, resume, rollback and complete. */
#include "cli/pool.h"

static bool may_have_evicted(const struct pool_drain *drain) {
    const struct pool_status *status = &drain->status;
    return status->finished_batches || status->drained_nodes.count || status->batch.nodes.count;
}

/* Selects a drain for a command that needs an active one. `verb` is a past participle. */
static int select_active_drain(struct pool_session *session, const char *verb,
                               const struct pool_drain **selected) {
    int status = pool_session_select_drain(session, true, selected);
    if (status != EXIT_SUCCESS || drain_is_active(*selected))
        return status;
    const struct pool_drain *drain = *selected;
    if (drain->status.phase == PHASE_DRAINED && !pool_drain_is_cancelled(drain))
        return POOL_FAIL(session, EXIT_FAILURE,
                         "%s cannot be %s, because it is already Drained; zoneproxy pool rollback "
                         "%s uncordons its nodes",
                         drain->object.key, verb, drain->object.key);
    return POOL_FAIL(session, EXIT_FAILURE,
                     "%s cannot be %s, because its %s is final; zoneproxy pool drain starts "
                     "another drain",
                     drain->object.key, verb, drain->is_deleted ? "deletion" : "rollback");
}

/* Sends `action` with the flags' fields, and replaces `*drain` by the result. */
static int request_action(struct pool_session *session, enum pool_action action,
                          const struct pool_drain **drain) {
    AUTO_JSON json_object *patch = check_allocation(json_object_new_object());
    document_set_string(patch, "metadata.uid", (*drain)->uid);
    document_set(patch, "spec", json_object_get(session->spec));
    document_set_string(patch, "spec.action", pool_action_names[action]);
    /* Changes the generation even if `action` is the stored one. */
    if (action == POOL_RUN || action == POOL_COMPLETE)
        document_set_string(
            patch, "spec.resumedAt",
            precise_timestamp_to_string(api_get_server_time(&session->base.api)).text);
    return pool_session_write(session, "PATCH", (*drain)->object.key, patch, drain);
}

static void report_action(struct pool_session *session, const struct pool_drain *drain,
                          const char *message) {
    if (!session->base.json) {
        print_line("%s", message);
        return;
    }
    AUTO_JSON json_object *description = pool_describe_drain(session, drain);
    document_set_string(description, "message", message);
    print_json(description);
}

static bool has_active_shift(const struct pool_session *session, const struct pool_drain *drain) {
    AUTO_FREE char *shift_name = pool_drain_build_shift_name(drain->object.key);
    const struct shift *shift = pool_session_find_shift(session, shift_name);
    return shift && shift->expires > session->base.now;
}

static char *describe_pause(const struct pool_session *session, const struct pool_drain *drain) {
    const char *name = drain->object.key;
    if (pool_drain_get_working_phase(drain) == PHASE_PENDING)
        return format_string("Paused %s before its start. It has changed nothing.", name);
    if (!drain->status.traffic_percent || !has_active_shift(session, drain))
        return format_string("Paused %s. Its cordons stay, and no traffic is shifted.", name);
    return format_string("Paused %s: no further step or eviction. Its cordons stay, and %u%% of "
                         "the traffic stays shifted.",
                         name, drain->status.traffic_percent);
}

static int pause_drain(struct pool_session *session) {
    const struct pool_drain *drain;
    int status = select_active_drain(session, "paused", &drain);
    if (status == EXIT_SUCCESS)
        status = request_action(session, POOL_PAUSE, &drain);
    if (status != EXIT_SUCCESS)
        return status;
    AUTO_FREE char *message = describe_pause(session, drain);
    report_action(session, drain, message);
    pool_warn_of_missing_controller(session, "shifted traffic returns when the shift expires");
    return EXIT_SUCCESS;
}

static const char *describe_continuation(const struct pool_session *session,
                                         const struct pool_drain *drain) {
    enum pool_phase phase = pool_drain_get_working_phase(drain);
    if (drain->spec.action == POOL_COMPLETE)
        return phase == PHASE_SOAKING
                   ? "It skips the rest of its soak time."
                   : "It skips the remaining steps and soak times, but still waits for budgets, "
                     "connections and replacements.";
    if (phase == PHASE_PENDING)
        return "It starts once nothing blocks it.";
    if (phase == PHASE_CORDONING || !has_active_shift(session, drain))
        return "No traffic is shifted, so it begins with the first step.";
    return "It continues, and restarts the present soak time.";
}

static int continue_drain(struct pool_session *session, enum pool_action action) {
    const struct pool_drain *drain;
    int status = select_active_drain(session, action == POOL_RUN ? "resumed" : "completed", &drain);
    if (status != EXIT_SUCCESS)
        return status;
    bool was_paused = drain->status.phase == PHASE_PAUSED || drain->spec.action == POOL_PAUSE;
    bool was_completing = drain->spec.action == POOL_COMPLETE;
    if (request_action(session, action, &drain) != EXIT_SUCCESS)
        return EXIT_FAILURE;
    const char *name = drain->object.key;
    AUTO(bytes_release) byte_vector message = {};
    if (action == POOL_COMPLETE)
        append_string(&message, "Completing %s.", name);
    else if (was_paused)
        append_string(&message, "Resumed %s.", name);
    else
        append_string(&message, "Updated %s, which was not paused.", name);
    if (was_paused || action == POOL_COMPLETE)
        append_string(&message, " %s", describe_continuation(session, drain));
    if (was_completing && action == POOL_RUN)
        append_string(&message, " Its steps and soak times apply again.");
    report_action(session, drain, message.items);
    pool_warn_of_missing_controller(session, "the drain does not continue");
    return EXIT_SUCCESS;
}

static int resume_drain(struct pool_session *session) {
    return continue_drain(session, POOL_RUN);
}

static int complete_drain(struct pool_session *session) {
    return continue_drain(session, POOL_COMPLETE);
}

/* The uid keeps it from deleting a ZoneShift that has replaced the one whose label was read. */
static int delete_shift(struct pool_session *session, const char *name) {
    const struct shift *shift = pool_session_find_shift(session, name);
    if (!shift)
        return EXIT_SUCCESS;
    AUTO_JSON json_object *options = check_allocation(json_object_new_object());
    document_set_string(options, "preconditions.uid", shift->uid);
    return shift_session_write(&session->base, "DELETE", name, options, nullptr);
}

/* Reads the ZoneShifts again, because the controller may have created one before the patch. */
static int delete_shifts(struct pool_session *session, const struct pool_drain *drain) {
    AUTO_FREE char *batch_shift_name = pool_drain_build_batch_shift_name(drain->object.key);
    AUTO_FREE char *shift_name = pool_drain_build_shift_name(drain->object.key);
    int status = shift_session_refresh(&session->base);
    if (status == EXIT_SUCCESS)
        status = delete_shift(session, batch_shift_name);
    if (status == EXIT_SUCCESS)
        status = delete_shift(session, shift_name);
    if (status != EXIT_SUCCESS) {
        error_prefix(&session->base.error,
                     "the rollback is requested, but the traffic returns only once the controller "
                     "deletes the shifts");
        return status;
    }
    cluster_remove(session->base.cluster, KIND_SHIFT, shift_name);
    shift_session_select_active(&session->base);
    return EXIT_SUCCESS;
}

static char *describe_rollback(const struct pool_drain *drain, bool was_shifted) {
    byte_vector text = {};
    if (drain->status.phase == PHASE_ROLLED_BACK)
        return format_string("%s is already rolled back.", drain->object.key);
    if (drain->status.phase == PHASE_ROLLING_BACK)
        return format_string("%s is already rolling back.", drain->object.key);
    if (pool_drain_get_working_phase(drain) == PHASE_PENDING && !was_shifted)
        return format_string("Rolling back %s, which has not started.", drain->object.key);
    append_string(&text, "Rolling back %s.", drain->object.key);
    if (was_shifted && drain->spec.rebalance)
        append_string(&text, " New connections return now, and established ones over %s.",
                      duration_to_string(drain->spec.rebalance).text);
    else if (was_shifted)
        append_string(&text, " New connections return now.");
    append_string(&text, " The controller uncordons the nodes that this drain has cordoned. %s",
                  may_have_evicted(drain) ? "Evicted Pods do not move back."
                                          : "No Pod has been evicted.");
    return text.items;
}

/* Without a name, only the sole Drained drain is an unambiguous target. */
static int check_drained_target(struct pool_session *session, const struct pool_drain *drain) {
    if (session->base.operand || session->selector || drain->status.phase != PHASE_DRAINED)
        return EXIT_SUCCESS;
    FOR_EACH_ENTRY(pool_drain, other, &session->drains)
        if (other != drain && other->status.phase == PHASE_DRAINED)
            return POOL_FAIL(session, EXIT_USAGE,
                             "no drain is in progress and several are Drained, so name one; the "
                             "newest is %s",
                             drain->object.key);
    return EXIT_SUCCESS;
}

static int roll_back_drain(struct pool_session *session) {
    const struct pool_drain *drain;
    int status = pool_session_select_drain(session, true, &drain);
    if (status == EXIT_SUCCESS)
        status = check_drained_target(session, drain);
    if (status != EXIT_SUCCESS)
        return status;
    bool was_shifted = has_active_shift(session, drain);
    status = request_action(session, POOL_ROLLBACK, &drain);
    if (status == EXIT_SUCCESS)
        status = delete_shifts(session, drain);
    if (status != EXIT_SUCCESS)
        return status;
    AUTO_FREE char *message = describe_rollback(drain, was_shifted);
    report_action(session, drain, message);
    if (drain->status.phase != PHASE_ROLLED_BACK &&
        pool_drain_get_working_phase(drain) != PHASE_PENDING)
        pool_warn_of_missing_controller(session, "the nodes stay cordoned");
    return EXIT_SUCCESS;
}

static int run_pause(const struct arguments *arguments) {
    return pool_session_run(arguments, pool_check_drain_reference, pause_drain);
}

static int run_resume(const struct arguments *arguments) {
    return pool_session_run(arguments, pool_check_drain_reference, resume_drain);
}

static int run_rollback(const struct arguments *arguments) {
    return pool_session_run(arguments, pool_check_drain_reference, roll_back_drain);
}

static int run_complete(const struct arguments *arguments) {
    return pool_session_run(arguments, pool_check_drain_reference, complete_drain);
}

static const struct flag stop_flags[] = {POOL_SELECTOR_FLAG("the drain with this selector"),
                                         CONNECTION_FLAGS};
static const struct flag continue_flags[] = {POOL_SELECTOR_FLAG("the drain with this selector"),
                                             SPEC_FLAGS(WITHOUT_DEFAULT), CONNECTION_FLAGS};

const struct command pool_pause_command = {
    .name = "pool pause",
    .operands = "[NAME]",
    .operand_limit = 1,
    .summary = "Stop a drain before its next step or eviction",
    .example = "zoneproxy pool pause blue",
    .flags = &(const struct flag_table)FLAG_TABLE(stop_flags),
    .run = run_pause,
};

const struct command pool_resume_command = {
    .name = "pool resume",
    .operands = "[NAME]",
    .operand_limit = 1,
    .summary = "Continue a drain, and change the settings that are given",
    .example = "zoneproxy pool resume blue --surge",
    .flags = &(const struct flag_table)FLAG_TABLE(continue_flags),
    .run = run_resume,
};

const struct command pool_rollback_command = {
    .name = "pool rollback",
    .operands = "[NAME]",
    .operand_limit = 1,
    .summary = "Return a drain's traffic now, and uncordon its nodes",
    .example = "zoneproxy pool rollback blue",
    .flags = &(const struct flag_table)FLAG_TABLE(stop_flags),
    .run = run_rollback,
};

const struct command pool_complete_command = {
    .name = "pool complete",
    .operands = "[NAME]",
    .operand_limit = 1,
    .summary = "Finish a drain without its remaining steps and soak times",
    .example = "zoneproxy pool complete blue",
    .flags = &(const struct flag_table)FLAG_TABLE(continue_flags),
    .run = run_complete,
};
