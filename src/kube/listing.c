#include "kube/listing.h"

constexpr unsigned DEFAULT_PAGE_SIZE = 500;

struct object_sink listing_get_sink(const struct listing *listing) {
    return listing->sink ? *listing->sink : feed_make_sink(listing->cluster, listing->kind);
}

const struct kind_info *listing_get_kind_info(const struct listing *listing) {
    return listing_get_sink(listing).info;
}

static int fail_decoding(const struct listing *listing, struct error *error) {
    return FAIL(error, "the list of %s cannot be decoded", listing_get_kind_info(listing)->plural);
}

static void set_page_metadata(struct listing *listing, const char *version, const char *next_page) {
    replace_string(&listing->version, copy_string(version));
    replace_string(&listing->next_page, copy_string(next_page));
}

static int on_field(void *context, uint32_t field, const uint8_t *bytes, size_t size,
                    struct error *error) {
    struct listing *listing = context;
    struct object_sink sink = listing_get_sink(listing);
    struct arena *arena = arena_reset();
    if (field == LIST_ITEM_FIELD && !sink_feed_protobuf(&sink, arena, bytes, size, false))
        return fail_decoding(listing, error);
    if (field == LIST_ITEM_FIELD)
        listing->item_count++;
    if (field == LIST_METADATA_FIELD) {
        const K8s__ListMeta *page = message_unpack(arena, &k8s__list_meta__descriptor, bytes, size);
        if (!page)
            return fail_decoding(listing, error);
        set_page_metadata(listing, page->resourceversion, page->continue_);
    }
    return 0;
}

static int on_bytes(void *context, const char *bytes, size_t size, struct error *error) {
    return framer_feed(&((struct listing *)context)->framer, bytes, size, error);
}

static bool feed_json_page(struct listing *listing, const byte_vector *body) {
    struct object_sink sink = listing_get_sink(listing);
    AUTO_JSON json_object *page = json_parse_mapping(body->items, body->count);
    json_object *items = document_get(page, "items");
    for (size_t i = 0; i < document_get_length(items); i++)
        if (!sink_feed_json(&sink, json_object_array_get_idx(items, i), false))
            return false;
    listing->item_count += document_get_length(items);
    set_page_metadata(listing, document_get_string(page, "metadata.resourceVersion"),
                      document_get_string(page, "metadata.continue"));
    return true;
}

char *listing_build_path(const struct listing *listing, const char *parameters) {
    AUTO_FREE char *path = kind_info_build_path(listing_get_kind_info(listing), nullptr);
    AUTO_FREE char *default_query =
        listing->sink ? copy_string("") : kind_build_query(listing->cluster, listing->kind);
    const char *query = string_or_default(listing->query, default_query);
    return format_string("%s?%s%s%s", path, query, *query ? "&" : "", parameters);
}

static void request_page(struct listing *listing, const char *parameter, const char *value,
                         bool is_paged) {
    AUTO_FREE char *escaped = url_escape(string_or_default(value, ""));
    unsigned page_size = listing_get_kind_info(listing)->page_size;
    AUTO(bytes_release) byte_vector parameters = {};
    if (is_paged || !value)
        append_string(&parameters, "limit=%u", page_size ? page_size : DEFAULT_PAGE_SIZE);
    if (value)
        append_string(&parameters, "%s%s=%s", is_paged ? "&" : "", parameter, escaped);
    AUTO_FREE char *path = listing_build_path(listing, parameters.items);
    set_page_metadata(listing, nullptr, nullptr);
    api_start(listing->api, &listing->request, path, nullptr);
}

static void on_page_finished(void *context, const struct api_result *result) {
    struct listing *listing = context;
    struct object_sink sink = listing_get_sink(listing);
    bool is_complete = sink.info->json_only
                           ? !result->failure && feed_json_page(listing, result->body)
                           : framer_is_complete(&listing->framer);
    framer_reset(&listing->framer);
    if (result->failure) {
        listing->finished(listing->context, result);
    } else if (!is_complete || string_is_empty(listing->version)) {
        listing->finished(listing->context,
                          &(struct api_result){.failure = "the list is truncated"});
    } else if (!string_is_empty(listing->next_page)) {
        listing->lacks_watch_cache |= listing->accepts_any_version;
        request_page(listing, "continue", listing->next_page, true);
    } else {
        if (!listing->partial)
            sink.end_list(&sink);
        listing->finished(listing->context, result);
    }
}

void listing_start(struct listing *listing, const char *version) {
    struct object_sink sink = listing_get_sink(listing);
    bool protobuf = !sink.info->json_only;
    listing_stop(listing);
    listing->item_count = 0;
    listing->framer =
        (struct framer){.framing = FRAMING_LIST, .visit = on_field, .context = listing};
    listing->request = (struct api_request){.protobuf = protobuf,
                                            .receive = protobuf ? on_bytes : nullptr,
                                            .finished = on_page_finished,
                                            .context = listing};
    if (!listing->partial)
        sink.begin_list(&sink);
    /* The server ignores the limit of a list at version "0". */
    if (sink.info->page_size)
        version = nullptr;
    /* Before Kubernetes 1.34, a list with a limit at a real version bypasses the watch cache. After
     * a restart of the API server, every agent would then read from etcd at the same time. */
    listing->accepts_any_version = strings_equal(version, "0");
    bool is_paged = listing->accepts_any_version || listing->lacks_watch_cache;
    /* With a limit and no match, the server would return exactly that old version each time.
     */
    request_page(listing, "resourceVersionMatch=NotOlderThan&resourceVersion", version, is_paged);
}

void listing_stop(struct listing *listing) {
    api_cancel(&listing->request);
    framer_reset(&listing->framer);
    replace_string(&listing->version, nullptr);
    replace_string(&listing->next_page, nullptr);
}

int listing_fetch_all(struct listing *listings, size_t count, struct error *error) {
    AUTO_FREE struct error *causes = allocate_zeroed(count, sizeof(*causes));
    AUTO_FREE struct api_wait *waits = allocate_zeroed(count, sizeof(*waits));
    for (size_t index = 0; index < count; index++) {
        struct listing *listing = &listings[index];
        waits[index].error = &causes[index];
        listing->finished = api_wait_finished;
        listing->context = &waits[index];
        /* A shift must be seen as soon as it is written. Other kinds are read from the server's
         * watch cache, which still answers when etcd is unavailable. */
        listing_start(listing, listing->kind == KIND_SHIFT ? nullptr : "0");
    }
    int status = 200;
    for (size_t index = 0; index < count; index++) {
        if (api_succeeded(status)) {
            loop_run_until(&waits[index].done);
            status = waits[index].status;
            if (!api_succeeded(status))
                *error = causes[index];
        }
        listing_stop(&listings[index]);
        RELEASE(waits[index].body);
    }
    return status;
}

int listing_fetch(struct api *api, struct cluster *cluster, unsigned kind_mask, const char *query,
                  struct error *error) {
    struct listing listings[KIND_COUNT];
    size_t count = 0;
    for (enum kind kind = 0; kind < KIND_COUNT; kind++)
        if (kind_mask & KIND_BIT(kind))
            listings[count++] = (struct listing){.api = api,
                                                 .cluster = cluster,
                                                 .kind = kind,
                                                 .query = query,
                                                 .partial = query != nullptr};
    return listing_fetch_all(listings, count, error);
}
