/* The duration flags of the `shift` commands, and the spec fields that they set. */
#include "cli/shift.h"

static const struct duration_flag {
    const char *name;
    size_t offset;
    const char *optional_field; /* in the spec. A flag that has one accepts "never". */
} duration_flags[] = {
    {.name = "for", .offset = SHIFT_AT(duration)},
    {.name = "drain", .offset = SHIFT_AT(drain), .optional_field = "spec.drainSeconds"},
    {.name = "drain-idle",
     .offset = SHIFT_AT(drain_idle),
     .optional_field = "spec.drainIdleSeconds"},
    {.name = "rebalance", .offset = SHIFT_AT(rebalance), .optional_field = "spec.rebalanceSeconds"},
    {.name = "return", .offset = SHIFT_AT(return_window)},
    {.name = "timeout", .offset = SHIFT_AT(timeout)},
};

int shift_parse_duration(struct shift_session *session, const char *name, const char *text,
                         bool accepts_never, usec *duration) {
    if (accepts_never && strings_equal(text, "never")) {
        *duration = NEVER;
        return EXIT_SUCCESS;
    }
    if (duration_parse_with_days(text, duration) < 0)
        return SHIFT_FAIL(session, EXIT_USAGE,
                          "--%s: \"%s\" is not a duration such as 90s, 1h30m or 2d%s", name, text,
                          accepts_never ? ", and is not \"never\"" : "");
    if (*duration > SHIFT_DURATION_LIMIT)
        return SHIFT_FAIL(session, EXIT_USAGE, "--%s must be at most 72h, got %s", name, text);
    return EXIT_SUCCESS;
}

int shift_parse_durations(struct shift_session *session) {
    FOR_EACH_IN(flag, duration_flags, COUNT_OF(duration_flags)) {
        const char *text = arguments_get_value(session->arguments, flag->name);
        usec *duration = (usec *)((char *)&session->options + flag->offset);
        if (text && shift_parse_duration(session, flag->name, text, flag->optional_field != nullptr,
                                         duration) != EXIT_SUCCESS)
            return EXIT_USAGE;
    }
    return EXIT_SUCCESS;
}

int shift_check_duration(struct shift_session *session) {
    if (!shift_has_flag(session, "for"))
        return SHIFT_FAIL(session, EXIT_USAGE, "--for is required, such as --for 30m");
    if (session->options.duration < SECOND)
        return SHIFT_FAIL(session, EXIT_USAGE, "--for must be at least 1s, got %s",
                          arguments_get_value(session->arguments, "for"));
    return EXIT_SUCCESS;
}

usec shift_compute_expiry(const struct shift_session *session) {
    return round_up_to_seconds(api_get_server_time(&session->api) + session->options.duration) *
           SECOND;
}

void shift_set_drain_fields(const struct shift_session *session, json_object *object,
                            bool is_patch) {
    FOR_EACH_IN(flag, duration_flags, COUNT_OF(duration_flags)) {
        if (!flag->optional_field || !shift_has_flag(session, flag->name))
            continue;
        usec duration = *(const usec *)((const char *)&session->options + flag->offset);
        if (duration != NEVER)
            document_set_number(object, flag->optional_field, round_up_to_seconds(duration));
        else if (is_patch)
            document_set(object, flag->optional_field, nullptr);
    }
}

/* The API server prunes a field that its CustomResourceDefinition lacks, and still answers 2xx. */
int shift_check_stored_fields(struct shift_session *session, json_object *sent,
                              json_object *stored) {
    int status = shift_check_stored_amount(session, stored, false);
    if (status != EXIT_SUCCESS)
        return status;
    AUTO(strings_release) string_vector pruned_flags = {};
    FOR_EACH_IN(flag, duration_flags, COUNT_OF(duration_flags))
        if (flag->optional_field && document_get(sent, flag->optional_field) &&
            !document_get(stored, flag->optional_field))
            PUSH(pruned_flags, format_string("--%s", flag->name));
    if (!pruned_flags.count)
        return EXIT_SUCCESS;
    AUTO_FREE char *joined = strings_join(&pruned_flags, " and ");
    return SHIFT_FAIL(
        session, EXIT_INCOMPLETE,
        "%s stays active, but without %s, which this cluster's older ZoneShift CRD "
        "does not store; run kubectl apply -f deploy/crd.yaml, then zoneproxy shift extend",
        document_get_string(stored, "metadata.name"), joined);
}
