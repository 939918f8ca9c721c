#include "controller/conditions.h"

struct condition condition_make_true(const char *reason, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *message = vformat_string(format, arguments);
    va_end(arguments);
    return (struct condition){.is_true = true, .reason = reason, .message = message};
}

struct condition condition_make_false(const char *reason, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *message = vformat_string(format, arguments);
    va_end(arguments);
    return (struct condition){.is_true = false, .reason = reason, .message = message};
}

void condition_release(struct condition *condition) {
    free(TAKE(condition->message));
}

bool shift_has_current_schema(const struct shift *shift) {
    return document_get(shift->status, "conditions") != nullptr;
}

json_object *conditions_find(json_object *status, const char *type) {
    FOR_EACH_ITEM(entry, document_get(status, "conditions"))
        if (strings_equal(document_get_string(entry, "type"), type))
            return entry;
    return nullptr;
}

bool condition_entry_is_true(json_object *entry) {
    return strings_equal(document_get_string(entry, "status"), "True");
}

bool condition_entry_has_reason(json_object *entry, const char *reason) {
    return strings_equal(document_get_string(entry, "reason"), reason);
}

void conditions_append_entry(json_object *status, json_object *stored_status, int64_t generation,
                             const char *type, const struct condition *condition, usec now) {
    json_object *stored = conditions_find(stored_status, type);
    struct time_string now_string = timestamp_to_string(now);
    const char *transition_time = now_string.text;
    if (stored && condition_entry_is_true(stored) == condition->is_true)
        transition_time = document_get_string(stored, "lastTransitionTime");

    json_object *entry = document_append(status, "conditions");
    document_set_string(entry, "type", type);
    document_set_string(entry, "status", condition->is_true ? "True" : "False");
    document_set_string(entry, "reason", condition->reason);
    document_set_string(entry, "message", condition->message);
    document_set_number(entry, "observedGeneration", generation);
    document_set_string(entry, "lastTransitionTime", transition_time);
}

void conditions_append(json_object *status, const struct shift *shift, const char *type,
                       const struct condition *condition, usec now) {
    conditions_append_entry(status, shift->status, shift->generation, type, condition, now);
}

bool conditions_are_equivalent(json_object *left_status, json_object *right_status) {
    static const char *const fields[] = {"status", "reason", "observedGeneration"};
    json_object *left_entries = document_get(left_status, "conditions");
    if (document_get_length(left_entries) !=
        document_get_length(document_get(right_status, "conditions")))
        return false;
    FOR_EACH_ITEM(left, left_entries) {
        json_object *right = conditions_find(right_status, document_get_string(left, "type"));
        FOR_EACH_IN(field, fields, COUNT_OF(fields))
            if (!json_object_equal(document_get(left, *field), document_get(right, *field)))
                return false;
    }
    return true;
}
