#include "kube/reflector.h"

#include "base/event_log.h"

#include <inttypes.h>

constexpr usec DELAY_LIMIT = 30 * SECOND;
/* Shorter, so that a CRD or a role binding that is applied later takes effect soon. */
constexpr usec ABSENT_DELAY_LIMIT = 10 * SECOND;
/* A built-in kind appears only with an upgrade of the API server. */
constexpr usec UNSUPPORTED_KIND_DELAY = 5 * MINUTE;
constexpr usec MIN_WATCH_DURATION = 5 * MINUTE;

static const char *get_plural(const struct reflector *reflector) {
    return listing_get_kind_info(&reflector->listing)->plural;
}

static void mark_synced(struct reflector *reflector) {
    reflector->has_synced = true;
    callback_run(reflector->synced_changed);
}

static void clear_failure(struct reflector *reflector) {
    if (reflector->is_failing && !reflector->is_quiet)
        event_log_append(LOG_INFO, "api", "following %s again", get_plural(reflector));
    reflector->is_failing = false;
}

static usec get_retry_delay(struct reflector *reflector, int status, bool is_absent) {
    if (status == 404 && reflector->listing.kind == KIND_SERVICE_CIDR)
        return UNSUPPORTED_KIND_DELAY + get_random_below(UNSUPPORTED_KIND_DELAY);
    return backoff_next(&reflector->backoff, is_absent ? ABSENT_DELAY_LIMIT : DELAY_LIMIT,
                        get_monotonic_time());
}

static void schedule_request(struct reflector *reflector, enum reflector_state state, usec delay) {
    assert(state == REFLECTOR_WAITING_TO_LIST || state == REFLECTOR_WAITING_TO_WATCH);
    reflector->state = state;
    timer_start_after(&reflector->timer, delay);
}

static void handle_failure(struct reflector *reflector, enum reflector_state next_state, int status,
                           const char *cause) {
    bool is_absent = reflector->if_absent && (status == 403 || status == 404);
    const char *advice = "keeping the rules and trying again";
    if (is_absent)
        advice = reflector->if_absent;
    else if (status == 403)
        advice = "apply deploy/rbac.yaml for this user";
    /* One entry for each status, because `cause` can differ between attempts. */
    bool is_new_failure = !reflector->is_failing || status != reflector->failure_status;
    if (is_new_failure && !reflector->is_quiet)
        event_log_append(is_absent ? LOG_WARNING : LOG_ERR, "api", "cannot %s %s: %s; %s",
                         reflector->state == REFLECTOR_LISTING ? "list" : "watch",
                         get_plural(reflector), cause, advice);
    reflector->is_failing = true;
    reflector->failure_status = status;
    schedule_request(reflector, next_state, get_retry_delay(reflector, status, is_absent));
    if (is_absent)
        mark_synced(reflector);
}

static int record_error_event(struct reflector *reflector, int code, const char *message,
                              struct error *error) {
    reflector->progress.error_code = code ? code : 500;
    return FAIL(error, "%.600s", string_or_default(message, "the server ended the watch"));
}

static int advance_version(struct reflector *reflector, const char *version, struct error *error) {
    if (string_is_empty(version))
        return record_error_event(reflector, 0, "an event cannot be decoded", error);
    replace_string(&reflector->version, copy_string(version));
    reflector->progress.has_events = true;
    clear_failure(reflector);
    return 0;
}

static int on_protobuf_event(void *context, uint32_t field, const uint8_t *bytes, size_t size,
                             struct error *error) {
    struct reflector *reflector = context;
    struct arena *arena = arena_reset();
    const K8s__WatchEvent *event =
        message_unpack(arena, &k8s__watch_event__descriptor, bytes, size);
    const ProtobufCBinaryData *raw =
        event && event->object
            ? message_unwrap(arena, event->object->raw.data, event->object->raw.len)
            : nullptr;
    if (!raw)
        return advance_version(reflector, nullptr, error);
    if (strings_equal(event->type, "ERROR")) {
        const K8s__Status *status =
            message_unpack(arena, &k8s__status__descriptor, raw->data, raw->len);
        return record_error_event(reflector, status ? status->code : 0,
                                  status ? status->message : nullptr, error);
    }
    if (strings_equal(event->type, "BOOKMARK")) {
        const void *bookmark = message_unpack(arena, &k8s__object__descriptor, raw->data, raw->len);
        return advance_version(
            reflector, bookmark ? message_get_metadata(bookmark)->resourceversion : nullptr, error);
    }
    struct object_sink sink = listing_get_sink(&reflector->listing);
    return advance_version(reflector,
                           sink_feed_protobuf(&sink, arena, raw->data, raw->len,
                                              strings_equal(event->type, "DELETED")),
                           error);
}

static int on_json_event(void *context, uint32_t field, const uint8_t *bytes, size_t size,
                         struct error *error) {
    struct reflector *reflector = context;
    AUTO_JSON json_object *event = json_parse_mapping((const char *)bytes, size);
    json_object *object = document_get(event, "object");
    const char *type = document_get_string(event, "type");
    if (strings_equal(type, "ERROR"))
        return record_error_event(reflector, json_object_get_int(document_get(object, "code")),
                                  document_get_string(object, "message"), error);
    if (strings_equal(type, "BOOKMARK"))
        return advance_version(reflector, document_get_string(object, "metadata.resourceVersion"),
                               error);
    struct object_sink sink = listing_get_sink(&reflector->listing);
    return advance_version(reflector, sink_feed_json(&sink, object, strings_equal(type, "DELETED")),
                           error);
}

static int on_watch_bytes(void *context, const char *bytes, size_t size, struct error *error) {
    struct reflector *reflector = context;
    int result = framer_feed(&reflector->framer, bytes, size, error);
    if (result < 0)
        reflector->progress.is_undecodable = true;
    return result;
}

static void on_watch_finished(void *context, const struct api_result *result) {
    struct reflector *reflector = context;
    assert(reflector->state == REFLECTOR_WATCHING);
    const struct watch_progress *progress = &reflector->progress;
    int status = progress->error_code ? progress->error_code : result->status;
    usec duration = get_monotonic_time() - progress->start_time;
    framer_reset(&reflector->framer);
    if (!result->failure && (duration >= SECOND || progress->has_events)) {
        clear_failure(reflector);
        schedule_request(reflector, REFLECTOR_WAITING_TO_WATCH, 0);
        return;
    }
    if (status == 410) {
        log_debug("the watch of %s is too old; listing again", get_plural(reflector));
        schedule_request(reflector, REFLECTOR_WAITING_TO_LIST,
                         get_retry_delay(reflector, status, false));
        return;
    }
    /* No event is lost by a broken connection or by 429. Any other failure requires a list. */
    bool can_resume = status == 429 || (status == 0 && !progress->is_undecodable);
    handle_failure(reflector, can_resume ? REFLECTOR_WAITING_TO_WATCH : REFLECTOR_WAITING_TO_LIST,
                   status, string_or_default(result->failure, "the watch ended immediately"));
}

static void start_watch(struct reflector *reflector) {
    bool json = listing_get_kind_info(&reflector->listing)->json_only;
    usec duration = MIN_WATCH_DURATION + get_random_below(MIN_WATCH_DURATION);
    AUTO_FREE char *version = url_escape(reflector->version);
    AUTO_FREE char *parameters = format_string(
        "watch=true&allowWatchBookmarks=true&timeoutSeconds=%" PRId64 "&resourceVersion=%s",
        duration / SECOND, version);
    AUTO_FREE char *path = listing_build_path(&reflector->listing, parameters);
    reflector->framer = (struct framer){.framing = json ? FRAMING_LINES : FRAMING_PREFIXED,
                                        .visit = json ? on_json_event : on_protobuf_event,
                                        .context = reflector};
    reflector->watch = (struct api_request){.protobuf = !json,
                                            .is_watch = true,
                                            .timeout = duration + 30 * SECOND,
                                            .receive = on_watch_bytes,
                                            .finished = on_watch_finished,
                                            .context = reflector};
    reflector->progress = (struct watch_progress){.start_time = get_monotonic_time()};
    reflector->state = REFLECTOR_WATCHING;
    api_start(reflector->listing.api, &reflector->watch, path, nullptr);
}

static bool is_version_unusable(const struct api_result *result) {
    return result->status == 410 ||
           (result->status == 504 && strstr(result->failure, "Too large resource version"));
}

static void on_listed(void *context, const struct api_result *result) {
    struct reflector *reflector = context;
    assert(reflector->state == REFLECTOR_LISTING);
    const struct listing *listing = &reflector->listing;
    if (!result->failure) {
        replace_string(&reflector->version, copy_string(listing->version));
        reflector->version_expired = false;
        clear_failure(reflector);
        start_watch(reflector);
        mark_synced(reflector);
    } else if (is_version_unusable(result) && !reflector->version_expired) {
        reflector->version_expired = true;
        schedule_request(reflector, REFLECTOR_WAITING_TO_LIST, 0);
    } else {
        handle_failure(reflector, REFLECTOR_WAITING_TO_LIST, result->status, result->failure);
    }
    if (reflector->list_finished)
        reflector->list_finished(reflector->context, result);
}

static void start_list(struct reflector *reflector) {
    reflector->state = REFLECTOR_LISTING;
    listing_start(&reflector->listing, reflector->version_expired ? nullptr : reflector->version);
}

static void on_timer(void *context) {
    struct reflector *reflector = context;
    assert(reflector->state == REFLECTOR_WAITING_TO_LIST ||
           reflector->state == REFLECTOR_WAITING_TO_WATCH);
    if (reflector->state == REFLECTOR_WAITING_TO_LIST)
        start_list(reflector);
    else
        start_watch(reflector);
}

static void init_reflector(struct reflector *reflector) {
    assert(reflector->state == REFLECTOR_STOPPED);
    reflector->listing.finished = on_listed;
    reflector->listing.context = reflector;
    timer_open(&reflector->timer, on_timer, reflector);
}

void reflector_start(struct reflector *reflector) {
    init_reflector(reflector);
    if (string_is_empty(reflector->version))
        replace_string(&reflector->version, copy_string("0"));
    start_list(reflector);
}

void reflector_resume(struct reflector *reflector, const char *version) {
    init_reflector(reflector);
    replace_string(&reflector->version, copy_string(version));
    start_watch(reflector);
}

bool reflector_is_current(const struct reflector *reflector) {
    if (reflector->state == REFLECTOR_WAITING_TO_WATCH)
        return !reflector->is_failing;
    return reflector->state == REFLECTOR_WATCHING &&
           (!reflector->is_failing ||
            api_succeeded(transfer_get_status(&reflector->watch.transfer)));
}

void reflector_stop(struct reflector *reflector) {
    listing_stop(&reflector->listing);
    api_cancel(&reflector->watch);
    framer_reset(&reflector->framer);
    timer_close(&reflector->timer);
    replace_string(&reflector->version, nullptr);
    reflector->state = REFLECTOR_STOPPED;
}
