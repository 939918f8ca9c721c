/* Times and durations, all in microseconds. */
#pragma once

#include <stdint.h>

typedef int64_t usec;

constexpr usec MILLISECOND = 1000;
constexpr usec SECOND = 1000 * MILLISECOND;
constexpr usec MINUTE = 60 * SECOND;
constexpr usec HOUR = 60 * MINUTE;
constexpr usec NEVER = INT64_MAX;

struct time_string {
    char text[48];
};

usec get_wall_time();
usec get_monotonic_time();
/* Of all threads of this process. */
usec get_cpu_time();
/* Of the calling thread. */
usec get_thread_cpu_time();
/* Uniform in [0, limit). */
usec get_random_below(usec limit);

static inline double usec_to_seconds(usec duration) {
    return (double)duration / (double)SECOND;
}

/* The first multiple of `period` after `time`. Timers that use it share their wake-ups. */
static inline usec get_next_multiple(usec time, usec period) {
    return (time / period + 1) * period;
}

/* Go's form: "300ms", "1.5h", "1h30m", "0". */
int duration_parse(const char *text, usec *duration);
/* The same, and also days of 24 hours: "1d", "2d12h". */
int duration_parse_with_days(const char *text, usec *duration);
struct time_string duration_to_string(usec duration);

/* RFC 3339, with any offset and fraction. */
int timestamp_parse(const char *text, usec *time);
struct time_string timestamp_to_string(usec time);
struct time_string precise_timestamp_to_string(usec time);
