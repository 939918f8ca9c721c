/* A rate limit: `burst` operations at once, then one for each `interval`. */
#pragma once

#include "base/clock.h"

struct token_bucket {
    unsigned burst;
    usec interval;
    usec full_time; /* when all tokens are available again */
};

/* The earliest time at which token_bucket_take() succeeds. */
usec token_bucket_get_ready_time(const struct token_bucket *bucket);
/* Returns false if no token is available at `now`. */
bool token_bucket_take(struct token_bucket *bucket, usec now);
