/* A ring buffer of recent events, for `zoneproxy events`. Each is also logged. */
#pragma once

#include "base/clock.h"
#include "base/log.h"

constexpr int EVENT_LOG_LENGTH = 1000;

struct event_log_entry {
    usec time;
    const char *topic;
    char *text;
};

PRINTF_LIKE(3) void event_log_append(int priority, const char *topic, const char *format, ...);
/* `index` 0 is the oldest entry. Returns NULL past the newest. */
const struct event_log_entry *event_log_get_entry(size_t index);
