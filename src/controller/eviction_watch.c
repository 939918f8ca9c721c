#include "controller/eviction_watch.h"

#include "base/document.h"
#include "controller/conditions.h"

#include <inttypes.h>

/* Of the Pod condition DisruptionTarget. Preemption and the taint manager have other reasons. */
#define EVICTION_REASON "EvictionByEvictionAPI"

constexpr usec REQUEST_TIMEOUT = 30 * SECOND;
constexpr usec WATCH_DURATION = 30 * MINUTE;
constexpr usec DELAY_LIMIT = MINUTE;

bool pod_is_evicted(json_object *pod) {
    FOR_EACH_ITEM(condition, document_get(pod, "status.conditions"))
        if (strings_equal(document_get_string(condition, "reason"), EVICTION_REASON) &&
            condition_entry_is_true(condition))
            return true;
    return false;
}

static int on_event(void *context, uint32_t field, const uint8_t *bytes, size_t size,
                    struct error *error) {
    struct eviction_watch *watch = context;
    /* Nearly all events are of other Pods, and parsing them would dominate the CPU time. */
    if (!memmem(bytes, size, EVICTION_REASON, strlen(EVICTION_REASON)))
        return 0;
    AUTO_JSON json_object *event = json_parse_mapping((const char *)bytes, size);
    json_object *pod = document_get(event, "object");
    const char *node_name = document_get_string(pod, "spec.nodeName");
    if (node_name && pod_is_evicted(pod))
        watch->evicted(watch->context, node_name);
    return 0;
}

static int on_bytes(void *context, const char *bytes, size_t size, struct error *error) {
    return framer_feed(&((struct eviction_watch *)context)->framer, bytes, size, error);
}

static void schedule_restart(void *context, const struct api_result *result) {
    struct eviction_watch *watch = context;
    if (result->failure)
        log_once(&watch->failure_filter, LOG_WARNING,
                 "cannot watch Pods, so a node that is drained during a shift is uncordoned "
                 "after it: %s",
                 result->failure);
    framer_reset(&watch->framer);
    watch->state = EVICTION_WATCH_WAITING;
    timer_start_after(&watch->timer,
                      backoff_next(&watch->backoff, DELAY_LIMIT, get_monotonic_time()));
}

static void on_version_read(void *context, const struct api_result *result) {
    struct eviction_watch *watch = context;
    if (result->failure) {
        schedule_restart(watch, result);
        return;
    }
    AUTO_JSON json_object *list = json_parse_mapping(result->body->items, result->body->count);
    AUTO_FREE char *version =
        url_escape(string_or_default(document_get_string(list, "metadata.resourceVersion"), ""));
    AUTO_FREE char *path =
        format_string(PODS_PATH "?watch=true&allowWatchBookmarks=true&timeoutSeconds=%" PRId64
                                "&resourceVersion=%s",
                      WATCH_DURATION / SECOND, version);
    watch->framer = (struct framer){.framing = FRAMING_LINES, .visit = on_event, .context = watch};
    watch->watch_request = (struct api_request){.is_watch = true,
                                                .timeout = WATCH_DURATION + REQUEST_TIMEOUT,
                                                .receive = on_bytes,
                                                .finished = schedule_restart,
                                                .context = watch};
    watch->state = EVICTION_WATCH_WATCHING;
    api_start(watch->api, &watch->watch_request, path, nullptr);
}

/* A watch without a version would begin with an event for every Pod. */
static void read_version(void *context) {
    struct eviction_watch *watch = context;
    watch->version_request = (struct api_request){
        .timeout = REQUEST_TIMEOUT, .finished = on_version_read, .context = watch};
    watch->state = EVICTION_WATCH_READING_VERSION;
    api_start(watch->api, &watch->version_request, PODS_PATH "?limit=1", nullptr);
}

void eviction_watch_start(struct eviction_watch *watch) {
    if (watch->state != EVICTION_WATCH_STOPPED)
        return;
    timer_open(&watch->timer, read_version, watch);
    read_version(watch);
}

void eviction_watch_stop(struct eviction_watch *watch) {
    if (watch->state == EVICTION_WATCH_STOPPED)
        return;
    api_cancel(&watch->version_request);
    api_cancel(&watch->watch_request);
    framer_reset(&watch->framer);
    timer_close(&watch->timer);
    watch->state = EVICTION_WATCH_STOPPED;
}
