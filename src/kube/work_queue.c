#include "kube/work_queue.h"

#include <sys/param.h>

struct work_item *work_queue_find(const struct work_queue *queue, const char *key) {
    struct work_item *item;
    HASH_FIND_STR(queue->items, key, item);
    return item;
}

bool work_queue_contains(const struct work_queue *queue, const char *key) {
    return work_queue_find(queue, key) != nullptr;
}

void work_queue_add_with_priority(struct work_queue *queue, const char *key,
                                  enum work_priority priority) {
    if (work_queue_contains(queue, key))
        return;
    struct work_item *item = NEW(struct work_item);
    *item = (struct work_item){
        .key = copy_string(key), .priority = priority, .state = WORK_ITEM_QUEUED};
    HASH_ADD_STR(queue->items, key, item);
    DL_APPEND(queue->queued[priority], item);
}

void work_queue_add(struct work_queue *queue, const char *key) {
    work_queue_add_with_priority(queue, key, WORK_NORMAL);
}

/* Considers concurrency, but neither the rate limit nor `retry_time`. */
static struct work_item *get_next_item(const struct work_queue *queue) {
    assert(queue->max_running > 0 && queue->running_count <= queue->max_running);
    FOR_EACH_IN(list, queue->queued, WORK_PRIORITY_COUNT)
        if (*list && queue->running_count < queue->max_running)
            return *list;
    return 2 * queue->running_count < queue->max_running ? queue->backing_off : nullptr;
}

usec work_queue_get_ready_time(const struct work_queue *queue) {
    const struct work_item *item = get_next_item(queue);
    if (!item)
        return NEVER;
    usec token_time = token_bucket_get_ready_time(&queue->rate_limit);
    return MAX(item->retry_time, token_time);
}

struct work_item *work_queue_peek(const struct work_queue *queue, usec now) {
    return work_queue_get_ready_time(queue) <= now ? get_next_item(queue) : nullptr;
}

/* Removes `item` from the list or the count of its current state. */
static void unlink_item(struct work_queue *queue, struct work_item *item) {
    switch (item->state) {
    case WORK_ITEM_QUEUED:
        DL_DELETE(queue->queued[item->priority], item);
        break;
    case WORK_ITEM_BACKING_OFF:
        DL_DELETE(queue->backing_off, item);
        break;
    case WORK_ITEM_RUNNING:
        assert(queue->running_count > 0);
        queue->running_count--;
        break;
    }
}

void work_queue_start(struct work_queue *queue, struct work_item *item, usec now) {
    assert(item == work_queue_peek(queue, now));
    token_bucket_take(&queue->rate_limit, now);
    unlink_item(queue, item);
    item->state = WORK_ITEM_RUNNING;
    queue->running_count++;
}

/* Items with equal times keep their order of insertion. */
static int compare_retry_times(const struct work_item *listed, const struct work_item *added) {
    return listed->retry_time <= added->retry_time ? -1 : 1;
}

void work_queue_retry(struct work_queue *queue, struct work_item *item, usec now) {
    assert(item->state == WORK_ITEM_RUNNING);
    unlink_item(queue, item);
    item->state = WORK_ITEM_BACKING_OFF;
    item->retry_time = now + backoff_advance(&item->backoff, &queue->retry_policy, now);
    DL_INSERT_INORDER(queue->backing_off, item, compare_retry_times);
}

void work_queue_promote_retries(struct work_queue *queue, usec now) {
    struct work_item *item, *next;
    DL_FOREACH_SAFE(queue->backing_off, item, next) {
        if (item->retry_time > now)
            return;
        if (item->priority >= WORK_NORMAL)
            continue;
        unlink_item(queue, item);
        item->state = WORK_ITEM_QUEUED;
        DL_APPEND(queue->queued[item->priority], item);
    }
}

void work_queue_remove(struct work_queue *queue, struct work_item *item) {
    unlink_item(queue, item);
    UNHASH(queue->items, item);
    free(item->key);
    free(item);
}

void work_queue_clear(struct work_queue *queue) {
    FOR_EACH_HASHED(item, queue->items)
        work_queue_remove(queue, item);
    assert(!queue->backing_off && queue->running_count == 0);
}
