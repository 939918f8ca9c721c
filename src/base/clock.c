#include "base/clock.h"

#include "base/strings.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>
#include <time.h>

#define DIGITS "0123456789"

static usec read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * SECOND + now.tv_nsec / 1000;
}

usec get_wall_time() {
    return read_clock(CLOCK_REALTIME);
}

usec get_monotonic_time() {
    return read_clock(CLOCK_MONOTONIC);
}

usec get_cpu_time() {
    return read_clock(CLOCK_PROCESS_CPUTIME_ID);
}

usec get_thread_cpu_time() {
    return read_clock(CLOCK_THREAD_CPUTIME_ID);
}

usec get_random_below(usec limit) {
    uint64_t bits;
    if (limit <= 0 || getrandom(&bits, sizeof(bits), GRND_INSECURE) != sizeof(bits))
        return 0;
    return (usec)(bits % (uint64_t)limit);
}

/* Reads digits with an optional fraction; strtod would also accept signs, exponents and hex. */
static bool parse_decimal(const char **text, double *value) {
    size_t integer_digits = strspn(*text, DIGITS);
    size_t fraction = 0;
    size_t length = integer_digits;
    if ((*text)[integer_digits] == '.') {
        fraction = strspn(*text + integer_digits + 1, DIGITS);
        length += 1 + fraction;
    }
    AUTO_FREE char *number = check_allocation(strndup(*text, length));
    *value = strtod(number, nullptr);
    *text += length;
    return integer_digits + fraction > 0;
}

/* Returns the microseconds in the unit whose name is the first `length` bytes of `name`, or 0. */
static double find_unit(const char *name, size_t length) {
    static const struct {
        const char *name;
        double microseconds;
    } units[] = {{"ns", 0.001}, {"us", 1},  {"µs", 1},    {"ms", 1e3},
                 {"s", 1e6},    {"m", 6e7}, {"h", 3.6e9}, {"d", 8.64e10}};
    FOR_EACH_IN(unit, units, COUNT_OF(units))
        if (strlen(unit->name) == length && strncmp(name, unit->name, length) == 0)
            return unit->microseconds;
    return 0;
}

int duration_parse_with_days(const char *text, usec *duration) {
    double total = 0;
    if (!*text)
        return -EINVAL;
    for (const char *rest = strings_equal(text, "0") ? "" : text; *rest;) {
        double value;
        if (!parse_decimal(&rest, &value))
            return -EINVAL;
        size_t length = strcspn(rest, DIGITS ".");
        double unit = find_unit(rest, length);
        if (unit == 0)
            return -EINVAL;
        total += value * unit;
        rest += length;
    }
    if (total > 9.2e15) /* Go's limit, 292 years */
        return -ERANGE;
    *duration = (usec)(total + 0.5);
    return 0;
}

int duration_parse(const char *text, usec *duration) {
    return strchr(text, 'd') ? -EINVAL : duration_parse_with_days(text, duration);
}

struct time_string duration_to_string(usec duration) {
    struct time_string string = {};
    int length = 0;
    if (duration >= HOUR)
        length += sprintf(string.text, "%" PRId64 "h", duration / HOUR);
    if (duration % HOUR >= MINUTE)
        length += sprintf(string.text + length, "%" PRId64 "m", duration % HOUR / MINUTE);
    if (duration % MINUTE || !length)
        sprintf(string.text + length, "%gs", usec_to_seconds(duration % MINUTE));
    return string;
}

int timestamp_parse(const char *text, usec *time) {
    struct tm fields = {};
    if (strspn(text, DIGITS) != 4 || strlen(text) < 20 || !strchr("Tt", text[10]) ||
        strptime(text, "%Y-%m-%d", &fields) != text + 10 ||
        strptime(text + 11, "%H:%M:%S", &fields) != text + 19)
        return -EINVAL;
    const char *rest = text + 19;
    double fraction = 0;
    if (*rest == '.' && !parse_decimal(&rest, &fraction))
        return -EINVAL;

    struct tm offset = {};
    if (strcasecmp(rest, "Z") != 0 &&
        (strlen(rest) != 6 || rest[3] != ':' || strptime(rest, "%z", &offset) != rest + 6))
        return -EINVAL;
    int month = fields.tm_mon;
    time_t seconds = timegm(&fields);
    if (fields.tm_mon != month) /* timegm turns 30 February into a day of March */
        return -EINVAL;
    *time = (seconds - offset.tm_gmtoff) * SECOND + (usec)(fraction * 1e6 + 0.5);
    return 0;
}

struct time_string timestamp_to_string(usec time) {
    struct time_string string = {};
    struct tm fields;
    if (gmtime_r(&(time_t){time / SECOND}, &fields))
        strftime(string.text, sizeof(string.text), "%Y-%m-%dT%H:%M:%SZ", &fields);
    return string;
}

struct time_string precise_timestamp_to_string(usec time) {
    struct time_string string = timestamp_to_string(time);
    sprintf(string.text + strcspn(string.text, "Z"), ".%03dZ", (int)(time % SECOND / MILLISECOND));
    return string;
}
