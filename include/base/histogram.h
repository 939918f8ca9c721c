/* Prometheus histograms of durations. */
#pragma once

#include "base/clock.h"

#include <stddef.h>

constexpr int BUCKET_LIMIT = 80;

struct bucket_scale {
    size_t count;
    usec (*upper_bound)(size_t bucket);
};

/* kube-proxy's two scales: for sync durations, and for network programming latency. */
extern const struct bucket_scale doubling_scale, programming_scale;

struct histogram {
    const struct bucket_scale *scale;
    uint64_t buckets[BUCKET_LIMIT]; /* not cumulative */
    uint64_t count;
    usec sum;
};

void histogram_observe(struct histogram *histogram, usec duration);
