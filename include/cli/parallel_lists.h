/* Concurrent lists of any kinds, with bounds on their duration and size. */
#pragma once

#include "cli/cluster_session.h"

constexpr usec PARALLEL_LIST_TIMEOUT = 20 * SECOND;
constexpr size_t PARALLEL_LIST_ITEM_LIMIT = 20'000;

struct list_request {
    const struct kind_info *info;
    const char *field_selector; /* or NULL */
    const char *subject;        /* what is unknown if the list fails */
    void (*visit)(void *context, const void *message);
    void *context;
};

/* Returns when all have ended. Each subject of a failed or incomplete list is recorded once. */
void parallel_lists_fetch(struct cluster_session *session, const struct list_request *requests,
                          size_t count);
