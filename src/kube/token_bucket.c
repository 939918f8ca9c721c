#include "kube/token_bucket.h"

#include <assert.h>
#include <sys/param.h>

usec token_bucket_get_ready_time(const struct token_bucket *bucket) {
    assert(bucket->burst > 0);
    return bucket->full_time - (bucket->burst - 1) * bucket->interval;
}

bool token_bucket_take(struct token_bucket *bucket, usec now) {
    if (now < token_bucket_get_ready_time(bucket))
        return false;
    bucket->full_time = MAX(bucket->full_time, now) + bucket->interval;
    return true;
}
