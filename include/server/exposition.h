/* Prometheus' text format. */
#pragma once

#include "base/histogram.h"
#include "base/memory.h"

#define EXPOSITION_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

struct exposition {
    byte_vector *text;
    const char *name; /* of the metric being written */
};

void expose_metric(struct exposition *out, const char *name, const char *type, const char *help);
/* `labels` is NULL, or a NULL-terminated array of alternating names and values. */
void expose_sample(struct exposition *out, double value, const char *const labels[]);
/* `labels` must have at least one label. */
void expose_histogram(struct exposition *out, const struct histogram *histogram,
                      const char *const labels[]);
void expose_unlabelled_metric(struct exposition *out, const char *name, const char *type,
                              const char *help, double value);

#define LABELS(...) ((const char *const[]){__VA_ARGS__, nullptr})
