/* From the flags of the `pool` commands to the spec of a NodePoolDrain. */
#include "cli/pool.h"

static int parse_steps(struct pool_session *session, const struct flag *flag, const char *text) {
    AUTO(strings_release) string_vector parts = {};
    strings_split(&parts, text);
    json_object *steps = check_allocation(json_object_new_array());
    document_set(session->spec, flag->field, steps);
    int64_t percent = 0;
    FOR_EACH(part, parts) {
        if (parse_percentage(*part, percent + 1, &percent) < 0)
            break;
        json_object_array_add(steps, json_object_new_int64(percent));
    }
    if (parts.count && document_get_length(steps) == parts.count)
        return EXIT_SUCCESS;
    return POOL_FAIL(
        session, EXIT_USAGE,
        "--steps must be ascending percentages from 1 to 100, such as 10,50,100, got \"%s\"", text);
}

static int parse_batch(struct pool_session *session, const char *text) {
    static_assert(POOL_BATCH_SIZE_LIMIT == 100, "a count has the same range as a percentage");
    int64_t amount;
    if (parse_percentage(text, 1, &amount) < 0)
        return POOL_FAIL(session, EXIT_USAGE,
                         "--batch must be 1 to 100 nodes or 1%% to 100%% of the pool, got \"%s\"",
                         text);
    bool is_percentage = strchr(text, '%') != nullptr;
    document_set_number(session->spec, is_percentage ? "batchPercent" : "batchSize", amount);
    document_set(session->spec, is_percentage ? "batchSize" : "batchPercent", nullptr);
    return EXIT_SUCCESS;
}

static int parse_seconds(struct pool_session *session, const struct flag *flag, const char *text) {
    usec duration;
    if (shift_parse_duration(&session->base, flag->name, text, false, &duration) != EXIT_SUCCESS)
        return EXIT_USAGE;
    if (flag->traits == SPEC_TIMEOUT && duration < SECOND)
        return POOL_FAIL(session, EXIT_USAGE, "--%s must be at least 1s, got %s", flag->name, text);
    document_set_number(session->spec, flag->field, round_up_to_seconds(duration));
    return EXIT_SUCCESS;
}

static int parse_points(struct pool_session *session, const struct flag *flag, const char *text) {
    int64_t percent;
    if (parse_percentage(text, 0, &percent) < 0)
        return POOL_FAIL(session, EXIT_USAGE, "--%s must be an integer from 0 to 100, got \"%s\"",
                         flag->name, text);
    document_set_number(session->spec, flag->field, percent);
    return EXIT_SUCCESS;
}

static int parse_node_count(struct pool_session *session, const struct flag *flag,
                            const char *text) {
    constexpr int limit = 10000;
    int64_t count;
    if (integer_parse(text, 0, limit, &count) < 0)
        return POOL_FAIL(session, EXIT_USAGE, "--%s must be an integer from 0 to %d, got \"%s\"",
                         flag->name, limit, text);
    document_set_number(session->spec, flag->field, count);
    return EXIT_SUCCESS;
}

static int parse_spec_flag(struct pool_session *session, const struct flag *flag,
                           const char *text) {
    switch (flag->traits) {
    case SPEC_STEPS:
        return parse_steps(session, flag, text);
    case SPEC_BATCH:
        return parse_batch(session, text);
    case SPEC_PERCENT:
        return parse_points(session, flag, text);
    case SPEC_NODE_COUNT:
        return parse_node_count(session, flag, text);
    case SPEC_BOOL:
        bool is_set = false;
        boolean_parse(text, &is_set); /* flags_assign() has checked it */
        document_set_bool(session->spec, flag->field, is_set);
        return EXIT_SUCCESS;
    default:
        return parse_seconds(session, flag, text);
    }
}

int pool_parse_flags(struct pool_session *session) {
    const struct arguments *arguments = session->base.arguments;
    if (session->base.options.selector)
        session->selector = trim_whitespace(session->base.options.selector);
    if (shift_has_flag(&session->base, "selector") && string_is_empty(session->selector))
        return POOL_FAIL(session, EXIT_USAGE, "--selector is empty, which would match every Node");
    FOR_EACH_IN(flag, arguments->table.flags, arguments->table.count) {
        const char *text = arguments_get_value(arguments, flag->name);
        text = text ? text : flag->default_value;
        if (flag->field && text && parse_spec_flag(session, flag, text) != EXIT_SUCCESS)
            return EXIT_USAGE;
    }
    return EXIT_SUCCESS;
}

json_object *pool_build_object(const struct pool_session *session, const char *name) {
    json_object *object = check_allocation(json_object_new_object());
    document_set_string(object, "apiVersion", pool_drain_kind.api_version);
    document_set_string(object, "kind", pool_drain_kind.name);
    document_set_string(object, "metadata.name", name);
    document_set(object, "spec", json_object_get(session->spec));
    document_set_string(object, "spec.nodeSelector", session->selector);
    return object;
}
