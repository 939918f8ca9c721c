#include "health/sample_rates.h"

#include <math.h>

constexpr uint32_t MAX_SHIFT = 16;

struct demand {
    sample_key key;
    double flow_count; /* estimated, including the flows that were not sampled */
};
typedef VECTOR(struct demand) demand_vector;

/* Also compares two `struct key_limit`. */
static int compare_keys(const void *a, const void *b) {
    return COMPARE(*(const sample_key *)a, *(const sample_key *)b);
}

static int compare_demands(const void *a, const void *b) {
    return COMPARE(((const struct demand *)a)->flow_count, ((const struct demand *)b)->flow_count);
}

static struct key_limit *find_limit(const struct sample_limits *limits, sample_key key) {
    return (struct key_limit *)bsearch(&key, limits->keys, limits->key_count,
                                       sizeof(struct key_limit), compare_keys);
}

uint32_t sample_limits_get_shift(const struct sample_limits *limits, sample_key key) {
    const struct key_limit *limit = find_limit(limits, key);
    return limit ? limit->shift : limits->default_shift;
}

/* In ascending order. */
static demand_vector estimate_demands(const struct sample_limits *limits, sample_key_vector *keys) {
    demand_vector demands = {};
    SORT(*keys, compare_keys);
    FOR_EACH(key, *keys) {
        if (!demands.count || demands.items[demands.count - 1].key != *key)
            PUSH(demands, (struct demand){.key = *key});
        demands.items[demands.count - 1].flow_count += 1U << sample_limits_get_shift(limits, *key);
    }
    SORT(demands, compare_demands);
    return demands;
}

static uint32_t get_shift(double flow_count, double budget) {
    return flow_count <= budget ? 0 : (uint32_t)fmin(ceil(log2(flow_count / budget)), MAX_SHIFT);
}

struct sample_limits sample_limits_compute(const struct sample_limits *previous,
                                           sample_key_vector *keys, usec elapsed) {
    struct sample_limits limits = {};
    double budget = SAMPLES_PER_SECOND * usec_to_seconds(elapsed);
    if (!previous->key_count && !previous->default_shift && keys->count <= budget)
        return limits;
    demand_vector demands = estimate_demands(previous, keys);

    /* The busiest keys get their own limits, and the others share up to 3/4 of the budget. */
    size_t shared_count = demands.count > MAX_LIMITED_KEYS ? demands.count - MAX_LIMITED_KEYS : 0;
    double shared_flow_count = 0;
    FOR_EACH_IN(demand, demands.items, shared_count)
        shared_flow_count += demand->flow_count;
    limits.default_shift = get_shift(shared_flow_count, budget * 3 / 4);
    budget -= shared_flow_count / (1U << limits.default_shift);

    for (size_t index = shared_count; index < demands.count; index++) {
        const struct demand *demand = &demands.items[index];
        uint32_t shift = get_shift(demand->flow_count, budget / (double)(demands.count - index));
        budget -= demand->flow_count / (1U << shift);
        if (shift > limits.default_shift)
            limits.keys[limits.key_count++] =
                (struct key_limit){.key = demand->key, .shift = shift};
    }
    qsort(limits.keys, limits.key_count, sizeof(struct key_limit), compare_keys);
    RELEASE(demands);
    return limits;
}

void sample_limits_exempt_key(struct sample_limits *limits, sample_key key) {
    struct key_limit *limit = find_limit(limits, key);
    if (limit) {
        limit->shift = 0;
    } else if (limits->default_shift) {
        if (limits->key_count < MAX_LIMITED_KEYS)
            limits->key_count++;
        assert(limits->key_count <= MAX_LIMITED_KEYS);
        limits->keys[limits->key_count - 1] = (struct key_limit){.key = key};
        qsort(limits->keys, limits->key_count, sizeof(struct key_limit), compare_keys);
    }
}
