#include "server/headless_lookup.h"

constexpr usec LOOKUP_TIMEOUT = 4 * SECOND;

void headless_lookup_reset(struct headless_lookup *lookup) {
    if (lookup->state == LOOKUP_IDLE)
        return;
    listing_stop(&lookup->listing);
    timer_close(&lookup->timer);
    if (lookup->manifests.store.cluster)
        manifests_close(&lookup->manifests);
    cluster_free(lookup->cluster);
    free(lookup->key);
    free(lookup->query);
    free(lookup->failure);
    *lookup = (struct headless_lookup){};
}

const struct service *headless_lookup_get_service(const struct headless_lookup *lookup) {
    const struct service *service = cluster_find(lookup->cluster, KIND_SERVICE, lookup->key);
    return !lookup->failure && service && service->spec && service->spec->headless ? service
                                                                                   : nullptr;
}

static void finish_lookup(struct headless_lookup *lookup, const char *failure) {
    lookup->state = LOOKUP_FINISHED;
    lookup->failure = failure ? copy_string(failure) : nullptr;
    timer_start_after(&lookup->timer, LOOKUP_TIMEOUT);
}

static void on_timeout(void *context) {
    struct headless_lookup *lookup = context;
    if (lookup->state == LOOKUP_FINISHED) {
        headless_lookup_reset(lookup);
        return;
    }
    listing_stop(&lookup->listing);
    finish_lookup(lookup, "the request to the API server timed out");
}

static void init_lookup(struct headless_lookup *lookup, const char *key) {
    assert(lookup->state == LOOKUP_IDLE && strchr(key, '/'));
    *lookup = (struct headless_lookup){
        .state = LOOKUP_LISTING, .key = copy_string(key), .cluster = cluster_new(nullptr)};
    lookup->cluster->keeps_headless = true;
    timer_open(&lookup->timer, on_timeout, lookup);
    timer_start_after(&lookup->timer, LOOKUP_TIMEOUT);
}

static void start_list(struct headless_lookup *lookup, enum kind kind) {
    AUTO_FREE char *namespace = copy_string(lookup->key);
    char *name = strchr(namespace, '/');
    *name++ = '\0';
    assert(is_dns_label(namespace) && is_dns_label(name));
    replace_string(&lookup->query,
                   format_string("fieldSelector=metadata.namespace=%s%s=%s", namespace,
                                 kind == KIND_SERVICE ? ",metadata.name"
                                                      : "&labelSelector=kubernetes.io/service-name",
                                 name));
    lookup->listing.kind = kind;
    lookup->listing.query = lookup->query;
    listing_start(&lookup->listing, "0");
}

static void on_list_finished(void *context, const struct api_result *result) {
    struct headless_lookup *lookup = context;
    if (!result->failure && lookup->listing.kind == KIND_SERVICE &&
        headless_lookup_get_service(lookup))
        start_list(lookup, KIND_SLICE);
    else
        finish_lookup(lookup, result->failure);
}

void headless_lookup_start(struct headless_lookup *lookup, struct api *api, const char *key) {
    init_lookup(lookup, key);
    lookup->listing = (struct listing){.api = api,
                                       .cluster = lookup->cluster,
                                       .partial = true,
                                       .finished = on_list_finished,
                                       .context = lookup};
    start_list(lookup, KIND_SERVICE);
}

void headless_lookup_read_manifests(struct headless_lookup *lookup, const char *directory,
                                    const char *key) {
    init_lookup(lookup, key);
    AUTO(strings_release) string_vector paths = {};
    PUSH(paths, copy_string(directory));
    struct error error;
    int result = manifests_read_once(&lookup->manifests, lookup->cluster, &paths, &error);
    finish_lookup(lookup, result < 0 ? error.message : nullptr);
}
