#include "controller/cordon_handover.h"

#include "controller/cordon_plan.h"
#include "kube/api_write.h"

constexpr usec REQUEST_TIMEOUT = 30 * SECOND;
constexpr struct token_bucket RATE_LIMIT = {.burst = 5, .interval = 200 * MILLISECOND};
constexpr struct backoff_policy RETRY_POLICY = {.initial_delay = 200 * MILLISECOND,
                                                .max_delay = 30 * SECOND};

static const struct node *find_cordoned_node(const struct cordon_handover *handover,
                                             const char *name) {
    const struct node *node = cluster_find(handover->poster->cluster, KIND_NODE, name);
    return node && node->is_listed && node->info.cordoned_by_us ? node : nullptr;
}

/* Follows kubectl's filters: it skips finished Pods, and those of DaemonSets and of the kubelet. */
static bool pod_awaits_eviction(json_object *pod) {
    const char *phase = document_get_string(pod, "status.phase");
    if (strings_equal(phase, "Succeeded") || strings_equal(phase, "Failed") ||
        document_get(pod, "metadata.deletionTimestamp") || pod_is_evicted(pod))
        return false;
    FOR_EACH_ITEM(owner, document_get(pod, "metadata.ownerReferences"))
        if (strings_equal(document_get_string(owner, "kind"), "DaemonSet"))
            return false;
    return !json_object_object_get(document_get(pod, "metadata.annotations"),
                                   "kubernetes.io/config.mirror");
}

static bool is_pod_list_drained(const byte_vector *body) {
    AUTO_JSON json_object *list = json_parse_mapping(body->items, body->count);
    FOR_EACH_ITEM(pod, document_get(list, "items"))
        if (pod_awaits_eviction(pod))
            return false;
    return list != nullptr;
}

static void finish_check(struct cordon_handover *handover, const struct api_result *result) {
    struct work_item *item = TAKE(handover->item);
    if (result->failure && result->status != 409)
        log_once(&item->failure_filter, LOG_ERR, "cannot check or keep the cordon of node %s: %s",
                 item->key, result->failure);
    if (result->failure || handover->needs_recheck)
        work_queue_retry(&handover->queue, item, get_monotonic_time());
    else
        work_queue_remove(&handover->queue, item);
    timer_start_within(&handover->timer, 0);
}

static void on_patched(void *context, const struct api_result *result) {
    struct cordon_handover *handover = context;
    const char *name = handover->item->key;
    if (!result->failure) {
        AUTO_FREE char *message =
            format_string("node %s was drained, so it stays cordoned after the shift", name);
        log_info("%s", message);
        event_poster_add(handover->poster,
                         &(struct event){.object = {.kind = KIND_NODE, .name = name},
                                         .reason = "CordonKept",
                                         .subject = name,
                                         .message = message});
        handover->needs_recheck = false;
    }
    finish_check(handover, result);
}

static void on_pods_listed(void *context, const struct api_result *result) {
    struct cordon_handover *handover = context;
    const struct node *node = find_cordoned_node(handover, handover->item->key);
    if (result->failure || !node || !is_pod_list_drained(result->body)) {
        finish_check(handover, result);
        return;
    }
    AUTO(api_write_release) struct api_write write = {};
    api_write_init(&write, WRITE_PATCH, KIND_NODE, node->object.key, node->info.version);
    set_cordon_annotation(write.body, nullptr);
    api_write_start(handover->poster->api, &handover->patch_request, &write);
}

static void start_next_check(void *context) {
    struct cordon_handover *handover = context;
    usec now = get_monotonic_time();
    struct work_item *item = work_queue_peek(&handover->queue, now);
    if (!item) {
        timer_start_at(&handover->timer, work_queue_get_ready_time(&handover->queue));
        return;
    }
    if (!find_cordoned_node(handover, item->key)) {
        work_queue_remove(&handover->queue, item);
        timer_start_within(&handover->timer, 0);
        return;
    }
    work_queue_start(&handover->queue, item, now);
    handover->item = item;
    handover->needs_recheck = false;
    /* Version 0 reads the watch cache, which has an index by node. */
    AUTO_FREE char *escaped = url_escape(item->key);
    AUTO_FREE char *path =
        format_string(PODS_PATH "?resourceVersion=0&fieldSelector=spec.nodeName%%3D%s", escaped);
    api_start(handover->poster->api, &handover->list_request, path, nullptr);
}

static void on_eviction(void *context, const char *node_name) {
    struct cordon_handover *handover = context;
    if (!find_cordoned_node(handover, node_name))
        return;
    if (handover->item && strings_equal(handover->item->key, node_name))
        handover->needs_recheck = true;
    work_queue_add(&handover->queue, node_name);
    timer_start_within(&handover->timer, 0);
}

void cordon_handover_open(struct cordon_handover *handover, struct event_poster *poster) {
    *handover = (struct cordon_handover){
        .poster = poster,
        .watch = {.api = poster->api, .evicted = on_eviction, .context = handover},
        .queue = {.rate_limit = RATE_LIMIT, .retry_policy = RETRY_POLICY, .max_running = 1},
        .list_request = {.timeout = REQUEST_TIMEOUT,
                         .finished = on_pods_listed,
                         .context = handover},
        .patch_request = {.finished = on_patched, .context = handover},
    };
    timer_open(&handover->timer, start_next_check, handover);
}

void cordon_handover_update(struct cordon_handover *handover, const shift_set *active_shifts) {
    FOR_EACH(active, *active_shifts) {
        if (active->shift->cordon && active->shift->cordon_mode == CORDON_UNSCHEDULABLE) {
            eviction_watch_start(&handover->watch);
            return;
        }
    }
    eviction_watch_stop(&handover->watch);
}

void cordon_handover_close(struct cordon_handover *handover) {
    eviction_watch_stop(&handover->watch);
    api_cancel(&handover->list_request);
    api_cancel(&handover->patch_request);
    timer_close(&handover->timer);
    work_queue_clear(&handover->queue);
}
