/* --percent and --max-share, and the checks that keep a partial shift from applying in full. */
#include "cli/shift.h"

#include "controller/agent_survey.h"

static const struct amount_flag {
    const char *name, *field;
} amount_flags[] = {
    [EXTENT_PERCENT] = {.name = "percent", .field = "spec.percent"},
    [EXTENT_MAX_SHARE] = {.name = "max-share", .field = "spec.maxSharePercent"},
};

bool shift_has_amount_flag(const struct shift_session *session) {
    return shift_has_flag(session, "percent") || shift_has_flag(session, "max-share");
}

int parse_percentage(const char *text, int64_t minimum, int64_t *percent) {
    AUTO_FREE char *number = copy_string(text);
    char *suffix = strchr(number, '%');
    if (suffix && !suffix[1])
        *suffix = '\0';
    return integer_parse(number, minimum, 100, percent);
}

int shift_parse_amount(struct shift_session *session) {
    if (!shift_has_amount_flag(session))
        return EXIT_SUCCESS;
    if (shift_has_flag(session, "percent") && shift_has_flag(session, "max-share"))
        return SHIFT_FAIL(session, EXIT_USAGE, "give at most one of --percent and --max-share");
    enum shift_extent extent =
        shift_has_flag(session, "percent") ? EXTENT_PERCENT : EXTENT_MAX_SHARE;
    const char *text = arguments_get_value(session->arguments, amount_flags[extent].name);
    int64_t percent;
    if (parse_percentage(text, 0, &percent) < 0)
        return SHIFT_FAIL(session, EXIT_USAGE,
                          "--%s must be an integer from 0 to 100, such as 30 or 30%%, got \"%s\"",
                          amount_flags[extent].name, text);
    if (extent == EXTENT_MAX_SHARE || percent < 100)
        session->options.amount =
            (struct shift_amount){.extent = extent, .percent = (uint8_t)percent};
    return EXIT_SUCCESS;
}

void shift_set_amount(json_object *object, struct shift_amount amount) {
    if (amount.extent != EXTENT_FULL)
        document_set_number(object, amount_flags[amount.extent].field, amount.percent);
}

void shift_set_amount_fields(const struct shift_session *session, json_object *object,
                             bool is_patch) {
    if (is_patch && shift_has_amount_flag(session)) {
        document_set(object, amount_flags[EXTENT_PERCENT].field, nullptr);
        document_set(object, amount_flags[EXTENT_MAX_SHARE].field, nullptr);
    }
    shift_set_amount(object, session->options.amount);
    if (shift_has_flag(session, "min-remaining"))
        document_set_number(object, "spec.minRemainingPercent", session->options.min_remaining);
}

void shift_add_amount(json_object *description, struct shift_amount amount) {
    AUTO_FREE char *text = shift_amount_to_string(amount);
    document_set_string(description, "amount", text);
    if (amount.extent == EXTENT_MAX_SHARE)
        document_set_number(description, "maxSharePercent", amount.percent);
    else
        document_set_number(description, "percent",
                            amount.extent == EXTENT_FULL ? 100 : amount.percent);
}

char *shift_describe_effect(const struct shift *shift) {
    AUTO_FREE char *target = shift_target_to_string(shift);
    switch (shift->amount.extent) {
    case EXTENT_PERCENT:
        return format_string("%u%% of the new connections to %s go elsewhere",
                             shift->amount.percent, target);
    case EXTENT_MAX_SHARE:
        return format_string("at most %u%% of each port's new connections go to %s",
                             shift->amount.percent, target);
    default:
        return format_string("traffic leaves %s", target);
    }
}

int shift_check_stored_amount(struct shift_session *session, json_object *stored, bool is_dry_run) {
    enum shift_extent extent = session->options.amount.extent;
    if (extent == EXTENT_FULL || document_get(stored, amount_flags[extent].field))
        return EXIT_SUCCESS;
    return SHIFT_FAIL(session, is_dry_run ? EXIT_FAILURE : EXIT_INCOMPLETE,
                      "this cluster's older ZoneShift CRD does not store --%s (%s), so %s; run "
                      "kubectl apply -f deploy/crd.yaml",
                      amount_flags[extent].name, amount_flags[extent].field,
                      is_dry_run ? "the shift would be a full one, and nothing was changed"
                                 : "the shift is now a FULL one");
}

/* An agent that does not support partial shifts stores any field of a local shift, and its status
 * lacks this key. */
static int check_local_agent(struct shift_session *session) {
    AUTO_JSON json_object *status = nullptr;
    if (!api_succeeded(
            api_call(&session->api, "GET", "/status", nullptr, &status, &session->error)))
        return EXIT_FAILURE;
    if (document_get(status, "kubeProxyRunning"))
        return EXIT_SUCCESS;
    return SHIFT_FAIL(session, EXIT_FAILURE,
                      "this node's agent is too old for --%s, and would apply the shift in full; "
                      "nothing was changed",
                      amount_flags[session->options.amount.extent].name);
}

int shift_check_amount_support(struct shift_session *session, const char *method, const char *name,
                               json_object *body) {
    if (session->options.amount.extent == EXTENT_FULL)
        return EXIT_SUCCESS;
    if (session->options.local)
        return check_local_agent(session);
    AUTO_FREE char *object_path = kind_build_path(KIND_SHIFT, name);
    AUTO_FREE char *path = format_string("%s?dryRun=All", object_path);
    AUTO_JSON json_object *stored = nullptr;
    if (!api_succeeded(api_call(&session->api, method, path, body, &stored, &session->error)))
        return EXIT_FAILURE;
    return shift_check_stored_amount(session, stored, true);
}

static void warn_of_unknown_agents(const char *cause) {
    log_warning("cannot tell whether every agent supports partial shifts, because %s; agents that "
                "do not support partial shifts would apply this one in full",
                cause);
}

json_object *shift_read_agent_survey(struct shift_session *session) {
    const char *text = shift_get_lease_annotation(session, AGENT_SURVEY_ANNOTATION);
    return text ? json_parse_mapping(text, strlen(text)) : nullptr;
}

int shift_check_agent_survey(struct shift_session *session, const char *flag_name,
                             const char *override_flag, bool should_refuse) {
    AUTO_JSON json_object *survey = shift_read_agent_survey(session);
    if (!survey) {
        warn_of_unknown_agents(string_or_default(shift_describe_missing_controller(session),
                                                 "the controller has not reported on them"));
        return EXIT_SUCCESS;
    }
    size_t outdated_count = (size_t)document_get_number(survey, "outdatedCount");
    size_t unknown_count = (size_t)document_get_number(survey, "unknownCount");
    if (outdated_count) {
        AUTO(strings_release) string_vector names = {};
        document_to_strings(document_get(survey, "outdatedNodes"), &names);
        AUTO_FREE char *joined = strings_join(&names, ", ");
        AUTO_FREE char *message = format_string(
            "%zu %s an agent too old for --%s, which applies this shift in full: %s%s",
            outdated_count, select_plural(outdated_count, "node runs", "nodes run"), flag_name,
            string_or_default(joined, ""), outdated_count > names.count ? " and others" : "");
        if (should_refuse)
            return SHIFT_FAIL(session, EXIT_FAILURE, "%s; upgrade first, or pass %s", message,
                              override_flag);
        log_warning("%s", message);
    } else if (unknown_count) {
        AUTO_FREE char *cause =
            format_string("%zu Ready %s not answered the controller", unknown_count,
                          select_plural(unknown_count, "node has", "nodes have"));
        warn_of_unknown_agents(cause);
    }
    return EXIT_SUCCESS;
}

int shift_check_agent_versions(struct shift_session *session, bool should_refuse) {
    enum shift_extent extent = session->options.amount.extent;
    if (extent == EXTENT_FULL || session->options.local)
        return EXIT_SUCCESS;
    return shift_check_agent_survey(session, amount_flags[extent].name, "--force", should_refuse);
}
