#include "marking/policy_probe.h"

#include "kube/api_write.h"

constexpr usec PROBE_PERIOD = 10 * SECOND;
constexpr usec RETRY_DELAY = SECOND;
constexpr usec REQUEST_TIMEOUT = 10 * SECOND;
#define SHIFTED_ZONE "shifted"

static void finish_probe(struct policy_probe *probe, enum marking_state result) {
    timer_start_after(&probe->timer, PROBE_PERIOD);
    probe->result = result;
    probe->is_current = true;
    callback_run(probe->changed);
}

static bool has_mark(const byte_vector *body) {
    AUTO_JSON json_object *slice = json_parse_mapping(body->items, body->count);
    FOR_EACH_ITEM(endpoint, document_get(slice, "endpoints"))
        if (strings_equal(document_get_string(endpoint, "zone"), SHIFTED_ZONE))
            return document_get_bool(endpoint, "conditions.terminating");
    return false;
}

static void on_reply(void *context, const struct api_result *result) {
    struct policy_probe *probe = context;
    if (!result->failure) {
        finish_probe(probe, has_mark(result->body) ? MARKING_EFFECTIVE : MARKING_NO_POLICY);
        log_filter_reset(&probe->failure_filter);
        return;
    }
    log_once(&probe->failure_filter, LOG_ERR, "cannot test the slice policy: %s", result->failure);
    /* RBAC denies with 403, and a validating policy or webhook with any of these. */
    if (result->status == 400 || result->status == 403 || result->status == 422)
        finish_probe(probe, MARKING_FORBIDDEN);
    else
        timer_start_after(&probe->timer, RETRY_DELAY);
}

static void add_endpoint(json_object *patch, const char *address, const char *zone) {
    json_object *endpoint = document_append(patch, "endpoints");
    json_object *addresses = check_allocation(json_object_new_array());
    json_object_array_add(addresses, json_object_new_string(address));
    document_set(endpoint, "addresses", addresses);
    document_set_string(endpoint, "zone", zone);
}

static json_object *build_patch(enum family family) {
    json_object *annotations = check_allocation(json_object_new_object());
    json_object_object_add(annotations, SHIFTED_ZONES_ANNOTATION,
                           json_object_new_string(SHIFTED_ZONE));
    json_object_object_add(annotations, SHIFTED_UNTIL_ANNOTATION,
                           json_object_new_string("9999-01-01T00:00:00Z"));
    json_object *patch = check_allocation(json_object_new_object());
    document_set(patch, "metadata.annotations", annotations);
    add_endpoint(patch, family == IPV4 ? "192.0.2.1" : "2001:db8::1", SHIFTED_ZONE);
    add_endpoint(patch, family == IPV4 ? "192.0.2.2" : "2001:db8::2", "other");
    return patch;
}

/* A patch of an existing slice needs no further right, unlike the creation of one. */
static void send_probe(void *context) {
    struct policy_probe *probe = context;
    const struct slice *slice = cluster_find(probe->cluster, KIND_SLICE, "default/kubernetes");
    if (!slice)
        slice = (const struct slice *)probe->cluster->objects[KIND_SLICE];
    if (!slice) {
        finish_probe(probe, MARKING_NO_POLICY);
        return;
    }
    AUTO_FREE char *object_path = object_build_path(KIND_SLICE, slice->object.key);
    AUTO_FREE char *path = format_string("%s?dryRun=All", object_path);
    AUTO_JSON json_object *patch = build_patch(slice->family);
    api_start(probe->api, &probe->request, path, document_to_json(patch));
}

void policy_probe_open(struct policy_probe *probe, struct api *api, const struct cluster *cluster,
                       struct callback changed) {
    *probe = (struct policy_probe){
        .api = api,
        .cluster = cluster,
        .changed = changed,
        .result = MARKING_STARTING,
        .request = {
            .method = "PATCH", .timeout = REQUEST_TIMEOUT, .finished = on_reply, .context = probe}};
    timer_open(&probe->timer, send_probe, probe);
}

void policy_probe_refresh(struct policy_probe *probe) {
    probe->is_current = false;
    api_cancel(&probe->request);
    timer_start_after(&probe->timer, 0);
}

void policy_probe_close(struct policy_probe *probe) {
    api_cancel(&probe->request);
    timer_close(&probe->timer);
}
