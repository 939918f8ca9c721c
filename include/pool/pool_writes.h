/* The writes that one decision about all NodePoolDrains has found necessary. */
#pragma once

#include "kube/api_write.h"

/* Each has a work queue of its own. */
enum pool_queue { POOL_QUEUE_DRAINS, POOL_QUEUE_NODES, POOL_QUEUE_WORKLOADS };

struct pool_write {
    enum pool_queue queue;
    char *key; /* like "Node worker-1" */
    struct api_write write;
};

typedef VECTOR(struct pool_write) pool_write_vector;

/* Takes the arguments of api_write_init_for_kind(). The result is valid until the next call. */
struct api_write *pool_writes_add(pool_write_vector *writes, enum write_verb verb,
                                  const struct kind_info *info, const char *key,
                                  const char *version);
void pool_writes_release(pool_write_vector *writes);
