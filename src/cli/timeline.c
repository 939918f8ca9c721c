#include "cli/timeline.h"

/* In bytes. */
constexpr size_t MESSAGE_LIMIT = 1000;
/* A kubelet posts its Event up to 10 s after the change. */
constexpr usec MERGE_WINDOW = 15 * SECOND;

/* Both an object and an Event record these, or one Event for each container. */
static const char *const merged_reasons[] = {"NodeNotReady", "NodeReady", "NodeNotSchedulable",
                                             "Expired", "Killing"};

struct timeline_entry {
    usec time;
    enum timeline_stage stage;
    uint64_t sequence;
    json_object *event;
};

struct last_occurrence {
    char *key;
    usec time;
    UT_hash_handle hh;
};

/* Cuts between UTF-8 characters. */
static int get_displayed_length(const char *message) {
    size_t length = strnlen(message, MESSAGE_LIMIT);
    while (length && (message[length] & 0xc0) == 0x80)
        length--;
    return (int)length;
}

bool timeline_add(struct timeline *timeline, const struct timeline_step *step) {
    if (step->time < timeline->start_time)
        return false;
    const char *message = string_or_default(step->message, "");
    const char *reason = string_or_default(step->reason, "");
    AUTO_FREE char *object = format_string(
        "%s %s%s%s", string_or_default(step->kind, ""), string_or_default(step->namespace, ""),
        string_is_empty(step->namespace) ? "" : "/", string_or_default(step->name, ""));
    AUTO_FREE char *text = format_string("%s %s%s%.*s", object, reason, *message ? ": " : "",
                                         get_displayed_length(message), message);
    json_object *event = check_allocation(json_object_new_object());
    document_set_string(event, "time", timestamp_to_string(step->time).text);
    document_set_string(event, "topic", step->source);
    document_set_string(event, "text", text);
    document_set_string(event, "object", object);
    document_set_string(event, "reason", reason);
    document_set_bool(event, "warning", step->is_warning);
    PUSH(timeline->entries,
         (struct timeline_entry){
             .time = step->time, .stage = step->stage, .sequence = step->sequence, .event = event});
    return true;
}

static int compare_entries(const void *a, const void *b) {
    const struct timeline_entry *left = a, *right = b;
    if (left->time != right->time)
        return COMPARE(left->time, right->time);
    if (left->stage != right->stage)
        return COMPARE(left->stage, right->stage);
    if (left->sequence != right->sequence)
        return COMPARE(left->sequence, right->sequence);
    return strcmp(document_get_string(left->event, "text"),
                  document_get_string(right->event, "text"));
}

static bool is_merged_reason(const char *reason) {
    FOR_EACH_IN(merged, merged_reasons, COUNT_OF(merged_reasons))
        if (strings_equal(*merged, reason))
            return true;
    return false;
}

/* Returns false if `entry` repeats one that is already in `occurrences`. */
static bool record_occurrence(struct last_occurrence **occurrences,
                              const struct timeline_entry *entry) {
    const char *reason = document_get_string(entry->event, "reason");
    if (!is_merged_reason(reason))
        return true;
    AUTO_FREE char *key =
        format_string("%s %s", document_get_string(entry->event, "object"), reason);
    struct last_occurrence *last;
    HASH_FIND_STR(*occurrences, key, last);
    if (last && entry->time - last->time <= MERGE_WINDOW)
        return false;
    if (!last) {
        last = NEW(struct last_occurrence);
        last->key = TAKE(key);
        HASH_ADD_STR(*occurrences, key, last);
    }
    last->time = entry->time;
    return true;
}

json_object *timeline_finish(struct timeline *timeline) {
    json_object *events = check_allocation(json_object_new_array());
    struct last_occurrence *occurrences = nullptr;
    SORT(timeline->entries, compare_entries);
    FOR_EACH(entry, timeline->entries) {
        bool is_new = record_occurrence(&occurrences, entry);
        if (is_new)
            json_object_array_add(events, entry->event);
        else
            json_object_put(entry->event);
    }
    RELEASE(timeline->entries);
    FOR_EACH_HASHED(last, occurrences) {
        UNHASH(occurrences, last);
        free(last->key);
        free(last);
    }
    return events;
}
