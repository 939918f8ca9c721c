#include "kube/event_poster.h"

#include "decode/feed.h"

#include <inttypes.h>

constexpr int BURST = 10;
constexpr usec TOKEN_INTERVAL = MINUTE;
/* Events with the same reason and subject get the same name within one window. */
constexpr usec DEDUPLICATION_WINDOW = 5 * MINUTE;
constexpr int QUEUE_LIMIT = 2 * BURST;
constexpr usec POST_TIMEOUT = 10 * SECOND;

struct queued_event {
    char *path, *body;
    struct queued_event *prev, *next;
};

static void remove_first_event(struct event_poster *poster) {
    struct queued_event *first = poster->queue;
    DL_DELETE(poster->queue, first);
    poster->queue_length--;
    free(first->path);
    free(first->body);
    free(first);
}

/* A process without a node of its own is the controller, which is the only one to post. */
static usec get_post_delay(const struct cluster *cluster) {
    return cluster->self ? cluster_get_request_jitter(cluster) : 0;
}

static void schedule_post(struct event_poster *poster) {
    if (poster->queue && !api_request_is_active(&poster->request) &&
        !timer_is_running(&poster->timer))
        timer_start_after(&poster->timer, get_post_delay(poster->cluster));
}

static void post_first_event(void *context) {
    struct event_poster *poster = context;
    api_start(poster->api, &poster->request, poster->queue->path, poster->queue->body);
}

static void on_posted(void *context, const struct api_result *result) {
    struct event_poster *poster = context;
    if (!result->status || result->status == 429 || result->status >= 500) {
        timer_start_after(&poster->timer,
                          backoff_next(&poster->backoff, MINUTE, get_monotonic_time()));
        return;
    }
    if (!result->failure || result->status == 409) {
        poster->posted++;
    } else {
        poster->dropped++;
        log_once(&poster->rejection_filter, LOG_WARNING, "cannot post an Event: %s",
                 result->failure);
    }
    remove_first_event(poster);
    schedule_post(poster);
}

static const struct kind_info *get_kind_info(const struct event_object *object) {
    return object->info ? object->info : &kinds[object->kind];
}

static char *build_event_body(const struct event *event, const char *host, usec now) {
    const struct event_object *object = &event->object;
    AUTO_FREE char *identity =
        format_string("%s %s %" PRId64, event->reason, event->subject, now / DEDUPLICATION_WINDOW);
    AUTO_FREE char *name = format_string("zoneproxy.%016" PRIx64, hash_string(identity));
    struct time_string timestamp = timestamp_to_string(now);
    const struct {
        const char *path, *value;
    } fields[] = {
        {"metadata.name", name},
        {"involvedObject.apiVersion", get_kind_info(object)->api_version},
        {"involvedObject.kind", get_kind_info(object)->name},
        {"involvedObject.namespace", object->namespace},
        {"involvedObject.name", object->name},
        {"involvedObject.uid", object->kind == KIND_NODE ? object->name : object->uid},
        {"reason", event->reason},
        {"message", event->message},
        {"type", event->is_warning ? "Warning" : "Normal"},
        {"source.component", "zoneproxy"},
        {"source.host", host},
        {"firstTimestamp", timestamp.text},
        {"lastTimestamp", timestamp.text},
    };
    AUTO_JSON json_object *body = check_allocation(json_object_new_object());
    FOR_EACH_IN(field, fields, COUNT_OF(fields))
        if (field->value)
            document_set_string(body, field->path, field->value);
    document_set_number(body, "count", 1);
    return copy_string(document_to_json(body));
}

void event_poster_add(struct event_poster *poster, const struct event *event) {
    assert(get_kind_info(&event->object)->namespaced == (event->object.namespace != nullptr));
    bool is_accepted = poster->queue_length < QUEUE_LIMIT &&
                       token_bucket_take(&poster->rate_limit, get_monotonic_time());
    if (!is_accepted) {
        poster->dropped++;
        return;
    }
    /* The API server requires the namespace of the involved object. */
    AUTO_FREE char *namespace = url_escape(string_or_default(event->object.namespace, "default"));
    struct queued_event *queued = NEW(struct queued_event);
    queued->path = format_string("/api/v1/namespaces/%s/events", namespace);
    const struct node *self = poster->cluster->self;
    queued->body = build_event_body(event, self ? self->object.key : nullptr, get_wall_time());
    DL_APPEND(poster->queue, queued);
    poster->queue_length++;
    schedule_post(poster);
}

void event_poster_open(struct event_poster *poster, struct api *api,
                       const struct cluster *cluster) {
    *poster = (struct event_poster){
        .api = api,
        .cluster = cluster,
        .request = {.method = "POST",
                    .timeout = POST_TIMEOUT,
                    .finished = on_posted,
                    .context = poster},
        .rate_limit = {.burst = BURST, .interval = TOKEN_INTERVAL},
    };
    timer_open(&poster->timer, post_first_event, poster);
}

void event_poster_close(struct event_poster *poster) {
    api_cancel(&poster->request);
    timer_close(&poster->timer);
    while (poster->queue)
        remove_first_event(poster);
}
