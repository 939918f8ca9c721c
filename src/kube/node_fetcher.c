#include "kube/node_fetcher.h"

#include "decode/feed.h"

constexpr usec MIN_INTERVAL = 100 * MILLISECOND;
constexpr usec REQUEST_TIMEOUT = 10 * SECOND;
constexpr usec MAX_RETRY_DELAY = 2 * MINUTE;
constexpr int UNCHANGED_INTERVAL_FACTOR = 4;

static usec get_jitter(const struct node_fetcher *fetcher) {
    return cluster_get_request_jitter(fetcher->cluster) / 2;
}

static void schedule_request(struct node_fetcher *fetcher) {
    if (!api_request_is_active(&fetcher->request) && !timer_is_running(&fetcher->timer))
        timer_start_after(&fetcher->timer, get_jitter(fetcher));
}

static void dequeue_name(struct node_fetcher *fetcher, const char *name) {
    FOR_EACH_IN(queue, fetcher->queues, FETCH_REASON_COUNT) {
        struct work_item *item = work_queue_find(queue, name);
        if (item)
            work_queue_remove(queue, item);
    }
}

static void retry_request(struct node_fetcher *fetcher, int status) {
    /* The stored version is newer than the server's after etcd was restored from a backup. */
    struct node *node = cluster_find(fetcher->cluster, KIND_NODE, fetcher->last_name);
    if (status == 504 && node)
        replace_string(&node->info.version, nullptr);
    work_queue_add(&fetcher->queues[fetcher->last_reason], fetcher->last_name);
    usec delay = backoff_next(&fetcher->backoff, MAX_RETRY_DELAY, get_monotonic_time());
    timer_start_after(&fetcher->timer, delay + UNCHANGED_INTERVAL_FACTOR * get_jitter(fetcher));
}

static void on_fetched(void *context, const struct api_result *result) {
    struct node_fetcher *fetcher = context;
    struct cluster *cluster = fetcher->cluster;
    struct arena *arena = arena_reset();
    const ProtobufCBinaryData *raw =
        result->failure ? nullptr : message_unwrap(arena, result->body->items, result->body->count);
    if (!raw && result->status != 404) {
        retry_request(fetcher, result->status);
        return;
    }
    uint64_t previous_version = cluster->nodes_version;
    if (raw)
        feed_protobuf(cluster, KIND_NODE, arena, raw->data, raw->len, false);
    else
        cluster_remove(cluster, KIND_NODE, fetcher->last_name);
    int factor = cluster->nodes_version == previous_version ? UNCHANGED_INTERVAL_FACTOR : 1;
    timer_start_after(&fetcher->timer, MIN_INTERVAL + factor * get_jitter(fetcher));
}

/* The stored version keeps a server with an outdated cache from undoing a change. */
static void send_request(struct node_fetcher *fetcher) {
    AUTO_FREE char *path = kind_build_path(KIND_NODE, fetcher->last_name);
    AUTO_FREE char *version =
        url_escape(cluster_get_node_version(fetcher->cluster, fetcher->last_name));
    AUTO_FREE char *path_with_query = format_string("%s?resourceVersion=%s", path, version);
    api_start(fetcher->api, &fetcher->request, path_with_query, nullptr);
}

static void on_request_due(void *context) {
    struct node_fetcher *fetcher = context;
    for (unsigned offset = 1; offset <= FETCH_REASON_COUNT; offset++) {
        enum fetch_reason reason = (fetcher->last_reason + offset) % FETCH_REASON_COUNT;
        const struct work_item *item =
            work_queue_peek(&fetcher->queues[reason], get_monotonic_time());
        if (!item)
            continue;
        fetcher->last_reason = reason;
        replace_string(&fetcher->last_name, copy_string(item->key));
        dequeue_name(fetcher, fetcher->last_name);
        send_request(fetcher);
        return;
    }
}

void node_fetcher_add(struct node_fetcher *fetcher, enum fetch_reason reason, const char *name) {
    work_queue_add(&fetcher->queues[reason], name);
    schedule_request(fetcher);
}

void node_fetcher_cancel(struct node_fetcher *fetcher, const char *name) {
    dequeue_name(fetcher, name);
    if (strings_equal(name, fetcher->last_name))
        api_cancel(&fetcher->request);
    schedule_request(fetcher);
}

void node_fetcher_cancel_all(struct node_fetcher *fetcher) {
    FOR_EACH_IN(queue, fetcher->queues, FETCH_REASON_COUNT)
        work_queue_clear(queue);
    api_cancel(&fetcher->request);
}

void node_fetcher_open(struct node_fetcher *fetcher, struct api *api, struct cluster *cluster) {
    *fetcher = (struct node_fetcher){.api = api,
                                     .cluster = cluster,
                                     .last_reason = FETCH_REFRESH,
                                     .request = {.protobuf = true,
                                                 .timeout = REQUEST_TIMEOUT,
                                                 .finished = on_fetched,
                                                 .context = fetcher}};
    /* `timer` limits the rate of both queues together. */
    FOR_EACH_IN(queue, fetcher->queues, FETCH_REASON_COUNT)
        *queue = (struct work_queue){.rate_limit = {.burst = 1}, .max_running = 1};
    timer_open(&fetcher->timer, on_request_due, fetcher);
}

void node_fetcher_close(struct node_fetcher *fetcher) {
    node_fetcher_cancel_all(fetcher);
    timer_close(&fetcher->timer);
    free(fetcher->last_name);
}
