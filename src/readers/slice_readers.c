#include "readers/slice_readers.h"

#include "kube/reflector.h"
#include "readers/backend_index.h"
#include "readers/reader_groups.h"

#define GATEWAY_GROUP "gateway.networking.k8s.io"

constexpr unsigned ROUTE_PAGE_SIZE = 50;

#define GATEWAY_ROUTE(kind, resource)                                                              \
    {.info = {.name = (kind),                                                                      \
              .plural = (resource),                                                                \
              .type = &k8s__gateway_route__descriptor,                                             \
              .namespaced = true,                                                                  \
              .json_only = true,                                                                   \
              .page_size = ROUTE_PAGE_SIZE},                                                       \
     .unlistable_reason = resource " cannot be listed"}

static const struct source_kind {
    struct kind_info info; /* without `api_version`, discovery finds it in GATEWAY_GROUP */
    const char *unlistable_reason;
} source_kinds[] = {
    {.info = {.name = "Ingress",
              .api_version = "networking.k8s.io/v1",
              .plural = "ingresses",
              .type = &k8s__ingress__descriptor,
              .namespaced = true},
     .unlistable_reason = "ingresses cannot be listed"},
    GATEWAY_ROUTE("HTTPRoute", "httproutes"),
    GATEWAY_ROUTE("GRPCRoute", "grpcroutes"),
    GATEWAY_ROUTE("TLSRoute", "tlsroutes"),
    GATEWAY_ROUTE("TCPRoute", "tcproutes"),
    GATEWAY_ROUTE("UDPRoute", "udproutes"),
};

enum read_state {
    READ_PENDING,
    READ_COMPLETE, /* read at least once, or absent */
    READ_FAILED,
};

struct source {
    struct slice_readers *readers;
    const struct source_kind *kind;
    enum read_state state;
    char *api_version;     /* NULL while the kind is not served */
    struct kind_info info; /* with that version */
    struct object_table store;
    struct object_sink sink;
    struct reflector reflector;
};

struct slice_readers {
    struct api *api;
    bool is_quiet;
    struct callback changed;
    uint64_t version;
    bool has_synced; /* stays true when a kind is installed later */
    const char *all_services_reason;
    struct backend_index index;
    struct source sources[COUNT_OF(source_kinds)];
    struct discovery discovery;
    enum read_state discovery_state;
    struct log_filter discovery_log;
};

static void advance_version(void *context) {
    struct slice_readers *readers = context;
    readers->version++;
    callback_run(readers->changed);
}

static const char *find_all_services_reason(const struct slice_readers *readers) {
    const char *group_reason = reader_groups_find_reason(&readers->discovery.catalog);
    if (group_reason)
        return group_reason;
    if (readers->discovery_state == READ_FAILED)
        return "API groups cannot be listed";
    FOR_EACH_IN(source, readers->sources, COUNT_OF(readers->sources))
        if (source->state == READ_FAILED)
            return source->kind->unlistable_reason;
    return nullptr;
}

static bool has_pending_read(const struct slice_readers *readers) {
    FOR_EACH_IN(source, readers->sources, COUNT_OF(readers->sources))
        if (source->state == READ_PENDING)
            return true;
    return readers->discovery_state == READ_PENDING;
}

static void update_summary(struct slice_readers *readers) {
    const char *all_services_reason = find_all_services_reason(readers);
    bool has_synced = readers->has_synced || !has_pending_read(readers);
    if (all_services_reason == readers->all_services_reason && has_synced == readers->has_synced)
        return;
    readers->all_services_reason = all_services_reason;
    readers->has_synced = has_synced;
    advance_version(readers);
}

/* An earlier result outlasts every failure but 403. Without one, a kind that the server fails to
 * list must not block the sync, as with a broken conversion webhook. A controller waits for an
 * unreachable server, but a command must end. */
static enum read_state get_next_state(const struct slice_readers *readers, enum read_state state,
                                      const struct api_result *result) {
    if (!result->failure)
        return READ_COMPLETE;
    if (result->status == 403)
        return READ_FAILED;
    bool is_unreachable = result->status == 0 || result->status == 401;
    if (state == READ_PENDING && (readers->is_quiet || !is_unreachable))
        return READ_FAILED;
    return state;
}

static void on_listed(void *context, const struct api_result *result) {
    struct source *source = context;
    /* After 404 the backends stay until discovery tells whether another version is served. */
    source->state = result->status == 404 ? READ_COMPLETE
                                          : get_next_state(source->readers, source->state, result);
    update_summary(source->readers);
}

static void start_source(struct source *source, const char *api_version) {
    reflector_stop(&source->reflector);
    replace_string(&source->api_version, copy_string(api_version));
    source->info = source->kind->info;
    source->info.api_version = source->api_version;
    source->sink = object_table_make_sink(&source->store, &source->info);
    source->reflector = (struct reflector){
        .listing = {.api = source->readers->api, .sink = &source->sink},
        .if_absent = "while a kind is served but cannot be listed, any Service may be a backend",
        .is_quiet = source->readers->is_quiet,
        .list_finished = on_listed,
        .context = source};
    reflector_start(&source->reflector);
}

static void stop_source(struct source *source) {
    reflector_stop(&source->reflector);
    replace_string(&source->api_version, nullptr);
    object_table_clear(&source->store);
    source->state = READ_COMPLETE;
}

static void follow_served_version(struct source *source, const struct api_catalog *catalog) {
    const char *api_version =
        api_catalog_find_version(catalog, GATEWAY_GROUP, source->kind->info.plural);
    if (!api_version) {
        stop_source(source);
    } else if (!strings_equal(api_version, source->api_version)) {
        if (!source->api_version)
            source->state = READ_PENDING;
        start_source(source, api_version);
    }
}

static void on_discovered(void *context, const struct api_result *result) {
    struct slice_readers *readers = context;
    readers->discovery_state = get_next_state(readers, readers->discovery_state, result);
    if (!result->failure)
        log_filter_reset(&readers->discovery_log);
    else if (result->status && !readers->is_quiet) /* reflectors log an unreachable server */
        log_once(&readers->discovery_log, LOG_WARNING, "cannot list API groups: %s",
                 result->failure);
    FOR_EACH_IN(source, readers->sources, COUNT_OF(readers->sources))
        if (!source->kind->info.api_version)
            follow_served_version(source, &readers->discovery.catalog);
    update_summary(readers);
}

static bool needs_group_resources(const char *group) {
    return strings_equal(group, GATEWAY_GROUP) || reader_group_needs_resources(group);
}

struct slice_readers *slice_readers_open(struct api *api, bool is_quiet, struct callback changed) {
    struct slice_readers *readers = NEW(struct slice_readers);
    readers->api = api;
    readers->is_quiet = is_quiet;
    readers->changed = changed;
    readers->index = (struct backend_index){
        .changed = {.function = advance_version, .context = readers}, .is_quiet = is_quiet};
    for (size_t i = 0; i < COUNT_OF(source_kinds); i++) {
        readers->sources[i] = (struct source){.readers = readers,
                                              .kind = &source_kinds[i],
                                              .store = backend_index_make_table(&readers->index)};
        if (source_kinds[i].info.api_version)
            start_source(&readers->sources[i], source_kinds[i].info.api_version);
    }
    readers->discovery = (struct discovery){.api = api,
                                            .needs_resources = needs_group_resources,
                                            .finished = on_discovered,
                                            .context = readers};
    discovery_start(&readers->discovery);
    return readers;
}

bool slice_readers_have_synced(const struct slice_readers *readers) {
    return readers->has_synced;
}

uint64_t slice_readers_get_version(const struct slice_readers *readers) {
    return readers->version;
}

bool slice_readers_have_backend(const struct slice_readers *readers, const char *service_key) {
    return backend_index_contains(&readers->index, service_key);
}

const char *slice_readers_get_all_services_reason(const struct slice_readers *readers) {
    return readers->all_services_reason;
}

void slice_readers_free(struct slice_readers *readers) {
    if (!readers)
        return;
    readers->changed = (struct callback){};
    discovery_stop(&readers->discovery);
    FOR_EACH_IN(source, readers->sources, COUNT_OF(readers->sources))
        stop_source(source);
    assert(!readers->index.routes_by_backend.buckets);
    free(readers);
}
