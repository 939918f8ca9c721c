#include "base/histogram.h"

static usec get_doubling_bound(size_t bucket) {
    return MILLISECOND << bucket;
}

/* 0.25 s, 0.5 s, 1 to 59 s by 1, 60 to 115 s by 5, 120 to 300 s by 30. */
static usec get_programming_bound(size_t bucket) {
    usec index = (usec)bucket;
    if (index < 2)
        return (index + 1) * SECOND / 4;
    if (index < 61)
        return (index - 1) * SECOND;
    if (index < 73)
        return (60 + (index - 61) * 5) * SECOND;
    return (120 + (index - 73) * 30) * SECOND;
}

const struct bucket_scale doubling_scale = {.count = 15, .upper_bound = get_doubling_bound};
const struct bucket_scale programming_scale = {.count = BUCKET_LIMIT,
                                               .upper_bound = get_programming_bound};

void histogram_observe(struct histogram *histogram, usec duration) {
    histogram->count++;
    histogram->sum += duration;
    for (size_t bucket = 0; bucket < histogram->scale->count; bucket++) {
        if (duration <= histogram->scale->upper_bound(bucket)) {
            histogram->buckets[bucket]++;
            return;
        }
    }
}
