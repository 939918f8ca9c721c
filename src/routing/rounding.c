#include "routing/rounding.h"

#include <assert.h>
#include <math.h>

/* In percent. Exceeds the errors of sums of floats. */
constexpr double TOLERANCE = 1e-3;

static uint32_t round_down(double percent) {
    return (uint32_t)(percent + TOLERANCE);
}

static bool is_same_target(const struct exact_weight *a, const struct exact_weight *b) {
    return a->limit == b->limit && a->shift_rank == b->shift_rank;
}

/* With a `target`, only to a bucket under the same shift as that one. */
static void add_point(const struct exact_weight *exact, size_t count,
                      const struct exact_weight *target, uint32_t *weights) {
    size_t best_index = count;
    double best_excess = INFINITY;
    for (size_t index = 0; index < count; index++) {
        const struct exact_weight *bucket = &exact[index];
        if (bucket->percent <= 0 || (target && !is_same_target(bucket, target)))
            continue;
        double excess = (weights[index] + 1 - bucket->percent) / bucket->endpoint_count;
        /* The margin keeps the choice between equal buckets independent of those errors. */
        if (best_index == count || bucket->limit < exact[best_index].limit ||
            (bucket->limit == exact[best_index].limit &&
             excess < best_excess - TOLERANCE / bucket->endpoint_count)) {
            best_index = index;
            best_excess = excess;
        }
    }
    assert(best_index < count);
    weights[best_index]++;
}

/* The points that the buckets under the same shift as `target` still lack. */
static uint32_t count_missing_points(const struct exact_weight *exact, size_t count,
                                     const struct exact_weight *target, const uint32_t *weights) {
    double percent = 0;
    uint32_t points = 0, endpoint_count = 0, total_endpoint_count = 0;
    for (size_t index = 0; index < count; index++) {
        total_endpoint_count += exact[index].endpoint_count;
        if (!is_same_target(&exact[index], target))
            continue;
        percent += exact[index].percent;
        points += weights[index];
        endpoint_count += exact[index].endpoint_count;
    }
    uint32_t goal = round_down(percent);
    if (target->limit == LIMIT_REDUCED &&
        (goal + 1) * (uint64_t)total_endpoint_count <= 100ULL * endpoint_count)
        goal = round_down(percent + 0.5);
    return goal > points ? goal - points : 0;
}

void round_weights(const struct exact_weight *exact, size_t count, uint32_t *weights) {
    uint32_t total = 0;
    for (size_t index = 0; index < count; index++) {
        weights[index] = round_down(exact[index].percent);
        total += weights[index];
    }
    for (size_t index = 0; index < count && total < 100; index++) {
        if (exact[index].limit == LIMIT_NONE)
            continue;
        uint32_t missing_count = count_missing_points(exact, count, &exact[index], weights);
        for (; missing_count > 0 && total < 100; missing_count--, total++)
            add_point(exact, count, &exact[index], weights);
    }
    for (; total < 100; total++)
        add_point(exact, count, nullptr, weights);
}
