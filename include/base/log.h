/* Errors and logging. Low layers fill a `struct error` and return a negative errno; the caller
 * that knows the context logs it. */
#pragma once

#include "base/memory.h"

#include <errno.h>
#include <syslog.h>

struct error {
    char message[1024];
};

PRINTF_LIKE(2) void error_set(struct error *error, const char *format, ...);
/* Prepends "context: " to `error->message`. */
PRINTF_LIKE(2) void error_prefix(struct error *error, const char *format, ...);

#define FAIL(error, ...) (error_set(error, __VA_ARGS__), -EINVAL)
#define FAIL_WITHIN(error, ...) (error_prefix(error, __VA_ARGS__), -EINVAL)

enum log_style { LOG_STYLE_COMMAND, LOG_STYLE_TEXT, LOG_STYLE_JSON, LOG_STYLE_JOURNAL };

void log_configure(enum log_style style, bool verbose);
/* Writes one line to standard error. */
PRINTF_LIKE(2) void log_at(int priority, const char *format, ...);

#define log_error(...) log_at(LOG_ERR, __VA_ARGS__)
#define log_warning(...) log_at(LOG_WARNING, __VA_ARGS__)
#define log_info(...) log_at(LOG_INFO, __VA_ARGS__)
#define log_debug(...) log_at(LOG_DEBUG, __VA_ARGS__)

/* The last message of a recurring condition. All zero before the first. */
struct log_filter {
    uint64_t message_hash;
};

/* Like log_at(), but drops the message if it equals the last one that passed `filter`. */
PRINTF_LIKE(3) void log_once(struct log_filter *filter, int priority, const char *format, ...);
/* Call when the condition has ended. Returns whether a message had passed `filter`. */
bool log_filter_reset(struct log_filter *filter);

/* Returns a copy that is safe for a terminal: control characters and invalid UTF-8 become \xNN. */
char *escape_unprintable(const char *text);
