#include "base/event_log.h"

static struct event_log_entry entries[EVENT_LOG_LENGTH];
static size_t appended_count;

void event_log_append(int priority, const char *topic, const char *format, ...) {
    struct event_log_entry *entry = &entries[appended_count % EVENT_LOG_LENGTH];
    appended_count++;
    va_list arguments;
    va_start(arguments, format);
    replace_string(&entry->text, vformat_string(format, arguments));
    va_end(arguments);
    entry->time = get_wall_time();
    entry->topic = topic;
    log_at(priority, "%s", entry->text);
}

const struct event_log_entry *event_log_get_entry(size_t index) {
    size_t sequence_number =
        index + (appended_count > EVENT_LOG_LENGTH ? appended_count - EVENT_LOG_LENGTH : 0);
    return sequence_number < appended_count ? &entries[sequence_number % EVENT_LOG_LENGTH]
                                            : nullptr;
}
