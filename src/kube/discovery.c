/* Aggregated discovery would take one request, but its reply holds every resource of every group:
 * megabytes in a cluster with many CRDs. */
#include "kube/discovery.h"

#include "base/document.h"

constexpr usec POLL_PERIOD = 10 * SECOND;
constexpr usec REQUEST_TIMEOUT = 30 * SECOND;

static void release_catalog(struct api_catalog *catalog) {
    strings_release(&catalog->groups);
    FOR_EACH(resource, catalog->resources) {
        free(resource->group);
        free(resource->api_version);
        free(resource->plural);
    }
    RELEASE(catalog->resources);
}

const char *api_catalog_find_version(const struct api_catalog *catalog, const char *group,
                                     const char *plural) {
    FOR_EACH(resource, catalog->resources)
        if (strings_equal(resource->group, group) && strings_equal(resource->plural, plural))
            return resource->api_version;
    return nullptr;
}

static void discard_poll(struct discovery *discovery) {
    release_catalog(&discovery->next_catalog);
    strings_release(&discovery->pending_versions);
}

static void finish_poll(struct discovery *discovery, const struct api_result *result) {
    if (!result->failure) {
        release_catalog(&discovery->catalog);
        discovery->catalog = discovery->next_catalog;
        discovery->next_catalog = (struct api_catalog){};
    }
    discard_poll(discovery);
    timer_start_after(&discovery->timer, POLL_PERIOD);
    discovery->finished(discovery->context, result);
}

/* The server lists a group's versions in order of preference. */
static void decode_groups(struct discovery *discovery, json_object *groups) {
    FOR_EACH_ITEM(group, groups) {
        char *name = copy_string(document_get_string(group, "name"));
        PUSH(discovery->next_catalog.groups, name);
        if (!discovery->needs_resources(name))
            continue;
        FOR_EACH_ITEM(version, document_get(group, "versions")) {
            AUTO_FREE char *escaped =
                url_escape(string_or_default(document_get_string(version, "version"), ""));
            PUSH(discovery->pending_versions, format_string("%s/%s", name, escaped));
        }
    }
}

static void decode_resources(struct discovery *discovery, json_object *resources) {
    AUTO_FREE char *api_version = strings_pop_front(&discovery->pending_versions);
    FOR_EACH_ITEM(resource, resources)
        PUSH(discovery->next_catalog.resources,
             (struct served_resource){
                 .group = format_string("%.*s", (int)strcspn(api_version, "/"), api_version),
                 .api_version = copy_string(api_version),
                 .plural = copy_string(document_get_string(resource, "name"))});
}

static void request_next_version(struct discovery *discovery) {
    if (!discovery->pending_versions.count) {
        finish_poll(discovery, &(struct api_result){.status = 200});
        return;
    }
    AUTO_FREE char *path = format_string("/apis/%s", discovery->pending_versions.items[0]);
    api_start(discovery->api, &discovery->request, path, nullptr);
}

static void on_reply(void *context, const struct api_result *result) {
    struct discovery *discovery = context;
    bool is_group_list = !discovery->pending_versions.count;
    /* The group list names a version for a short time after its last CRD was deleted. */
    bool is_version_removed = !is_group_list && result->status == 404;
    if (result->failure && !is_version_removed) {
        finish_poll(discovery, result);
        return;
    }
    AUTO_JSON json_object *reply = json_parse_mapping(result->body->items, result->body->count);
    if (!reply && !is_version_removed) {
        finish_poll(discovery, &(struct api_result){.status = result->status,
                                                    .failure = "the reply is not a JSON object"});
        return;
    }
    if (is_group_list)
        decode_groups(discovery, document_get(reply, "groups"));
    else
        decode_resources(discovery, document_get(reply, "resources"));
    request_next_version(discovery);
}

static void start_poll(void *context) {
    struct discovery *discovery = context;
    api_start(discovery->api, &discovery->request, "/apis", nullptr);
}

void discovery_start(struct discovery *discovery) {
    discovery->request = (struct api_request){
        .timeout = REQUEST_TIMEOUT, .finished = on_reply, .context = discovery};
    timer_open(&discovery->timer, start_poll, discovery);
    start_poll(discovery);
}

void discovery_stop(struct discovery *discovery) {
    api_cancel(&discovery->request);
    timer_close(&discovery->timer);
    discard_poll(discovery);
    release_catalog(&discovery->catalog);
}
