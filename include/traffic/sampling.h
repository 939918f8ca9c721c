/* Which flows are measured. A flow's connection and its bytes up to a threshold count only if its
 * conntrack ID is in the sample, and are then scaled. Bytes above the threshold always count once.
 * The estimate is unbiased, and the bulk of a large transfer is not sampled. */
#pragma once

#include "netlink/conntrack.h"

enum flow_class {
    FLOW_SAMPLED,
    FLOW_LARGE, /* not in the sample, but above the threshold */
    FLOW_CLASS_COUNT,
};

constexpr unsigned MAX_SAMPLING_LEVEL = 16;
constexpr uint64_t MIN_BYTE_THRESHOLD = 64 << 10;

/* Each level halves the sample, or quadruples the threshold. All zero is exact. */
struct sampling {
    unsigned levels[FLOW_CLASS_COUNT];
};

/* One flow in this many is in the sample. */
static inline uint32_t sampling_get_interval(struct sampling sampling) {
    return 1U << sampling.levels[FLOW_SAMPLED];
}

static inline uint64_t sampling_get_threshold(struct sampling sampling) {
    return MIN_BYTE_THRESHOLD << (2 * sampling.levels[FLOW_LARGE]);
}

static inline enum flow_class sampling_get_class(struct sampling sampling, uint32_t id) {
    return id % sampling_get_interval(sampling) == 0 ? FLOW_SAMPLED : FLOW_LARGE;
}

/* The number of connections that the flow with this `id` represents, or 0. */
uint64_t sampling_get_weight(struct sampling sampling, uint32_t id);
/* The bytes that the flow represents. It never decreases as `byte_count` grows. */
uint64_t sampling_estimate_bytes(struct sampling sampling, uint32_t id, uint64_t byte_count);
bool sampling_includes_flow(struct sampling sampling, uint32_t id, uint64_t byte_count);
/* Passes the events of all translated flows that `sampling` includes, and of some that have reached
 * half the threshold. Returns 0 or a negative errno. */
int sampling_attach_filter(struct sampling sampling, int fd);
