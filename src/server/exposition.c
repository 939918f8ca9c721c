#include "server/exposition.h"

#include "base/log.h"

#include <inttypes.h>

void expose_metric(struct exposition *out, const char *name, const char *type, const char *help) {
    out->name = name;
    append_string(out->text, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

/* Returns the label pairs without the enclosing braces. */
static char *format_labels(const char *const labels[]) {
    byte_vector text = {};
    for (; labels && *labels; labels += 2) {
        AUTO_FREE char *escaped = escape_unprintable(labels[1]);
        append_string(&text, "%s%s=\"", text.count ? "," : "", labels[0]);
        for (const char *character = escaped; *character; character++) {
            if (*character == '"' || *character == '\\')
                PUSH(text, '\\');
            PUSH(text, *character);
        }
        PUSH(text, '"');
    }
    PUSH(text, '\0');
    return text.items;
}

void expose_sample(struct exposition *out, double value, const char *const labels[]) {
    AUTO_FREE char *label_string = format_labels(labels);
    if (*label_string)
        append_string(out->text, "%s{%s} %.15g\n", out->name, label_string, value);
    else
        append_string(out->text, "%s %.15g\n", out->name, value);
}

void expose_histogram(struct exposition *out, const struct histogram *histogram,
                      const char *const labels[]) {
    AUTO_FREE char *label_string = format_labels(labels);
    uint64_t cumulative_count = 0;
    for (size_t bucket = 0; bucket < histogram->scale->count; bucket++) {
        cumulative_count += histogram->buckets[bucket];
        append_string(out->text, "%s_bucket{%s,le=\"%g\"} %" PRIu64 "\n", out->name, label_string,
                      usec_to_seconds(histogram->scale->upper_bound(bucket)), cumulative_count);
    }
    append_string(out->text, "%s_bucket{%s,le=\"+Inf\"} %" PRIu64 "\n", out->name, label_string,
                  histogram->count);
    append_string(out->text, "%s_sum{%s} %.15g\n", out->name, label_string,
                  usec_to_seconds(histogram->sum));
    append_string(out->text, "%s_count{%s} %" PRIu64 "\n", out->name, label_string,
                  histogram->count);
}

void expose_unlabelled_metric(struct exposition *out, const char *name, const char *type,
                              const char *help, double value) {
    expose_metric(out, name, type, help);
    expose_sample(out, value, nullptr);
}
