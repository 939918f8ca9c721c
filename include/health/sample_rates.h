/* Divides a budget of samples among frontends by max-min fairness, so that a busy Service does not
 * hide the connects of the others. It does no I/O. */
#pragma once

#include "base/clock.h"
#include "base/memory.h"

constexpr int SAMPLES_PER_SECOND = 2000;
constexpr int MAX_LIMITED_KEYS = 64;

/* Identifies a frontend, though not uniquely. All direct flows have the key 0. */
typedef uint32_t sample_key;

/* One of 2^`shift` flows is sampled. */
struct key_limit {
    sample_key key;
    uint32_t shift;
};

/* All zero samples every flow. It has no padding, and its unused `keys` are zero. */
struct sample_limits {
    struct key_limit keys[MAX_LIMITED_KEYS]; /* sorted */
    uint32_t key_count;
    uint32_t default_shift;
};

typedef VECTOR(sample_key) sample_key_vector;

uint32_t sample_limits_get_shift(const struct sample_limits *limits, sample_key key);
/* `keys` has one item for each flow that was sampled under `previous` within `elapsed`. It is left
 * sorted. */
struct sample_limits sample_limits_compute(const struct sample_limits *previous,
                                           sample_key_vector *keys, usec elapsed);
/* Makes `limits` sample every flow of `key`. */
void sample_limits_exempt_key(struct sample_limits *limits, sample_key key);
