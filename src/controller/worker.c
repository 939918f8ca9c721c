#include "controller/worker.h"

#include <sys/param.h>

constexpr unsigned DEFAULT_BURST = 50;
constexpr usec DEFAULT_WRITE_INTERVAL = 10 * MILLISECOND;
constexpr struct backoff_policy RETRY_POLICY = {
    .initial_delay = 100 * MILLISECOND, .max_delay = 30 * SECOND, .jitter_percent = 20};

static void release_slot(struct write_slot *slot) {
    api_cancel(&slot->request);
    api_write_release(&slot->write);
    slot->item = nullptr;
}

/* Whether the model was outdated, so that the retry decides again on the updated one. A JSON patch
 * that does not fit the stored object gets 422, before its version is compared. An eviction that
 * a budget refuses gets 429. */
static bool is_conflict(const struct write_slot *slot, int status) {
    bool is_first_attempt = slot->item->retry_time == 0;
    return status == 404 || status == 409 ||
           (status == 429 && slot->write.verb == WRITE_EVICT && is_first_attempt) ||
           (status == 422 && slot->write.verb == WRITE_JSON_PATCH && is_first_attempt);
}

static void on_write_finished(void *context, const struct api_result *result) {
    struct write_slot *slot = context;
    struct worker *worker = slot->worker;
    if (result->failure) {
        if (!is_conflict(slot, result->status)) {
            worker->failure_count++;
            log_once(&slot->item->failure_filter, LOG_ERR, "cannot %s %s: %s", slot->request.method,
                     slot->write.path, result->failure);
        }
        work_queue_retry(&worker->queue, slot->item, get_monotonic_time());
    } else {
        worker->write_count++;
        if (slot->write.log_message)
            log_info("%s", slot->write.log_message);
        work_queue_remove(&worker->queue, slot->item);
    }
    release_slot(slot);
    callback_run(worker->write_finished);
}

void worker_open(struct worker *worker, const struct reconciler *reconciler, struct api *api,
                 struct callback write_finished) {
    *worker = (struct worker){
        .reconciler = reconciler,
        .api = api,
        .write_finished = write_finished,
        .queue = {.rate_limit = {.burst = reconciler->get_write_interval ? MAX(reconciler->burst, 1)
                                                                         : DEFAULT_BURST,
                                 .interval = DEFAULT_WRITE_INTERVAL},
                  .retry_policy = RETRY_POLICY,
                  .max_running = WORKER_CONCURRENCY},
    };
    FOR_EACH_IN(slot, worker->slots, WORKER_CONCURRENCY) {
        slot->worker = worker;
        slot->request = (struct api_request){.finished = on_write_finished, .context = slot};
    }
}

static void log_reconciler_warning(struct worker *worker, const struct controller_model *model) {
    AUTO_FREE char *warning = worker->reconciler->build_warning(model);
    if (warning)
        log_once(&worker->warning_filter, LOG_WARNING, "%s", warning);
    else
        log_filter_reset(&worker->warning_filter);
}

void worker_scan(struct worker *worker, const struct controller_model *model) {
    const struct reconciler *reconciler = worker->reconciler;
    AUTO(strings_release) string_vector keys = {};
    reconciler->list_keys(model, &keys);
    FOR_EACH(key, keys) {
        if (work_queue_contains(&worker->queue, *key))
            continue;
        AUTO(api_write_release) struct api_write write = {};
        if (reconciler->build_write(model, *key, &write))
            work_queue_add_with_priority(
                &worker->queue, *key,
                reconciler->get_priority ? reconciler->get_priority(model, *key) : WORK_NORMAL);
    }
    if (reconciler->get_write_interval)
        worker->queue.rate_limit.interval = reconciler->get_write_interval(model);
    if (reconciler->build_warning)
        log_reconciler_warning(worker, model);
}

static struct write_slot *find_free_slot(struct worker *worker) {
    FOR_EACH_IN(slot, worker->slots, WORKER_CONCURRENCY)
        if (!slot->item)
            return slot;
    return nullptr;
}

usec worker_dispatch(struct worker *worker, const struct controller_model *model) {
    usec now = get_monotonic_time();
    work_queue_promote_retries(&worker->queue, now);
    while (true) {
        struct work_item *item = work_queue_peek(&worker->queue, now);
        if (!item)
            return work_queue_get_ready_time(&worker->queue);
        struct write_slot *slot = find_free_slot(worker);
        assert(slot);
        if (worker->reconciler->build_write(model, item->key, &slot->write)) {
            work_queue_start(&worker->queue, item, now);
            slot->item = item;
            api_write_start(worker->api, &slot->request, &slot->write);
        } else {
            work_queue_remove(&worker->queue, item);
        }
    }
}

void worker_cancel(struct worker *worker) {
    FOR_EACH_IN(slot, worker->slots, WORKER_CONCURRENCY)
        release_slot(slot);
    work_queue_clear(&worker->queue);
}
