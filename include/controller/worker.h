/* Runs one reconciler on a work queue of its own, so that the backlog of one reconciler does not
 * delay another. */
#pragma once

#include "controller/reconciler.h"
#include "kube/work_queue.h"

constexpr unsigned WORKER_CONCURRENCY = 8;

struct write_slot {
    struct worker *worker;
    struct work_item *item; /* NULL if the slot is free */
    struct api_write write;
    struct api_request request;
};

/* It must not move while it is open. */
struct worker {
    const struct reconciler *reconciler;
    struct api *api;
    struct callback write_finished;
    struct work_queue queue;
    struct write_slot slots[WORKER_CONCURRENCY];
    struct log_filter warning_filter;
    uint64_t write_count, failure_count; /* a conflict is neither */
};

void worker_open(struct worker *worker, const struct reconciler *reconciler, struct api *api,
                 struct callback write_finished);
/* Queues each key that needs a write. */
void worker_scan(struct worker *worker, const struct controller_model *model);
/* Starts the writes that are due. Returns the monotonic time for the next call, which is also
 * needed after worker_scan() and `write_finished`. */
usec worker_dispatch(struct worker *worker, const struct controller_model *model);
/* Cancels all writes and frees the queue's items. The worker stays usable. */
void worker_cancel(struct worker *worker);
