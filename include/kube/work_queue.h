/* A keyed, deduplicating, rate-limited queue with per-key back-off. It has no timer and does no
 * I/O: the caller passes the monotonic time, and waits until work_queue_get_ready_time().
 *
 * An item holds only a key. The caller derives the work from the current state when the item
 * starts, so an item never carries outdated data.
 *
 * Keys that keep failing cannot starve the others: first attempts start before retries, and a retry
 * starts only while less than half of `max_running` is in use. work_queue_promote_retries() exempts
 * the keys above WORK_NORMAL from that. */
#pragma once

#include "base/backoff.h"
#include "base/log.h"
#include "kube/token_bucket.h"

enum work_item_state {
    WORK_ITEM_QUEUED,      /* waits for its first attempt */
    WORK_ITEM_RUNNING,     /* until work_queue_remove() or work_queue_retry() */
    WORK_ITEM_BACKING_OFF, /* waits for `retry_time` */
};

/* First attempts start in this order. */
enum work_priority { WORK_URGENT, WORK_HIGH, WORK_NORMAL, WORK_LOW, WORK_PRIORITY_COUNT };

struct work_item {
    char *key;
    enum work_priority priority;
    enum work_item_state state;
    struct backoff backoff;
    usec retry_time;
    struct log_filter failure_filter; /* for the caller */
    struct work_item *prev, *next;
    UT_hash_handle hh;
};

/* The caller sets the first three members, and zeroes the others. */
struct work_queue {
    struct token_bucket rate_limit; /* one token for each attempt */
    struct backoff_policy retry_policy;
    unsigned max_running;

    struct work_item *items;                       /* by key */
    struct work_item *queued[WORK_PRIORITY_COUNT]; /* each in order of arrival */
    struct work_item *backing_off;                 /* in order of `retry_time` */
    unsigned running_count;
};

/* Has no effect if `key` is in the queue, in any state. */
void work_queue_add(struct work_queue *queue, const char *key);
void work_queue_add_with_priority(struct work_queue *queue, const char *key,
                                  enum work_priority priority);
struct work_item *work_queue_find(const struct work_queue *queue, const char *key);
bool work_queue_contains(const struct work_queue *queue, const char *key);
/* When work_queue_peek() next returns an item. NEVER if that takes an addition, or the end of a
 * running item. */
usec work_queue_get_ready_time(const struct work_queue *queue);
/* The item that may start at `now`, or NULL. The caller then starts or removes it. */
struct work_item *work_queue_peek(const struct work_queue *queue, usec now);
void work_queue_start(struct work_queue *queue, struct work_item *item, usec now);
/* Schedules the next attempt of a running item that has failed. */
void work_queue_retry(struct work_queue *queue, struct work_item *item, usec now);
/* Queues the items above WORK_NORMAL whose retry is due at `now` like first attempts. */
void work_queue_promote_retries(struct work_queue *queue, usec now);
/* Frees an item in any state, which also resets the back-off of its key. */
void work_queue_remove(struct work_queue *queue, struct work_item *item);
void work_queue_clear(struct work_queue *queue);
