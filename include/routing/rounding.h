/* Rounds the shares of a port's buckets to whole percents. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Remaining points go to the first of these that has a bucket in use. */
enum weight_limit { LIMIT_NONE, LIMIT_REDUCED, LIMIT_CAPPED };

struct exact_weight {
    double percent;
    uint32_t endpoint_count;
    enum weight_limit limit;
    uint32_t shift_rank; /* of the partial shift behind `limit` */
};

/* The results add up to 100. The buckets under one shift are rounded together: down under a maximum
 * share, and otherwise to the nearest percent that does not exceed an even share. Each point goes
 * where it adds the least load to an endpoint. */
void round_weights(const struct exact_weight *exact, size_t count, uint32_t *weights);
