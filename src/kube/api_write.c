#include "kube/api_write.h"

constexpr usec WRITE_TIMEOUT = 30 * SECOND;

static const char *get_object_name(const struct kind_info *info, const char *key) {
    return info->namespaced ? strchr(key, '/') + 1 : key;
}

static char *build_collection_path(const struct kind_info *info, const char *key) {
    char *path = kind_info_build_path(info, nullptr);
    if (!info->namespaced)
        return path;
    AUTO_FREE char *namespace = format_string("%.*s", (int)strcspn(key, "/"), key);
    AUTO_FREE char *escaped = url_escape(namespace);
    int prefix_length = (int)(strrchr(path, '/') - path);
    replace_string(
        &path, format_string("%.*s/namespaces/%s/%s", prefix_length, path, escaped, info->plural));
    return path;
}

static char *build_object_path(const struct kind_info *info, const char *key) {
    AUTO_FREE char *collection = build_collection_path(info, key);
    AUTO_FREE char *escaped = url_escape(get_object_name(info, key));
    return format_string("%s/%s", collection, escaped);
}

char *object_build_path(enum kind kind, const char *key) {
    return build_object_path(&kinds[kind], key);
}

void api_write_set_map_entry(struct api_write *write, const char *path, const char *key,
                             const char *value) {
    if (!document_get(write->body, path))
        document_set(write->body, path, check_allocation(json_object_new_object()));
    json_object_object_add(document_get(write->body, path), key,
                           value ? check_allocation(json_object_new_string(value)) : nullptr);
}

void api_write_add_operation(struct api_write *write, const char *operation, const char *path,
                             json_object *value) {
    assert(write->verb == WRITE_JSON_PATCH);
    json_object *entry = check_allocation(json_object_new_object());
    document_set_string(entry, "op", operation);
    document_set_string(entry, "path", path);
    if (value)
        document_set(entry, "value", value);
    json_object_array_add(write->body, entry);
}

void api_write_init_for_kind(struct api_write *write, enum write_verb verb,
                             const struct kind_info *info, const char *key, const char *version) {
    assert((verb == WRITE_CREATE) == (version == nullptr));
    *write = (struct api_write){.verb = verb,
                                .path = verb == WRITE_CREATE ? build_collection_path(info, key)
                                                             : build_object_path(info, key),
                                .body = check_allocation(verb == WRITE_JSON_PATCH
                                                             ? json_object_new_array()
                                                             : json_object_new_object())};
    switch (verb) {
    case WRITE_CREATE:
        document_set_string(write->body, "apiVersion", info->api_version);
        document_set_string(write->body, "kind", info->name);
        document_set_string(write->body, "metadata.name", get_object_name(info, key));
        break;
    case WRITE_PATCH_STATUS:
    case WRITE_PATCH_SCALE:
        replace_string(&write->path, format_string("%s/%s", write->path,
                                                   verb == WRITE_PATCH_SCALE ? "scale" : "status"));
        [[fallthrough]];
    case WRITE_PATCH:
        document_set_string(write->body, "metadata.resourceVersion", version);
        break;
    case WRITE_JSON_PATCH:
        api_write_add_operation(write, "replace", "/metadata/resourceVersion",
                                json_object_new_string(version));
        break;
    case WRITE_DELETE:
        document_set_string(write->body, "preconditions.resourceVersion", version);
        break;
    case WRITE_EVICT:
        replace_string(&write->path, format_string("%s/eviction", write->path));
        document_set_string(write->body, "apiVersion", "policy/v1");
        document_set_string(write->body, "kind", "Eviction");
        document_set_string(write->body, "metadata.name", get_object_name(info, key));
        document_set_string(write->body, "deleteOptions.preconditions.uid", version);
        break;
    }
}

void api_write_init(struct api_write *write, enum write_verb verb, enum kind kind, const char *key,
                    const char *version) {
    api_write_init_for_kind(write, verb, &kinds[kind], key, version);
}

void api_write_release(struct api_write *write) {
    free(write->path);
    free(write->log_message);
    json_object_put(write->body);
    *write = (struct api_write){};
}

void api_write_start(struct api *api, struct api_request *request, const struct api_write *write) {
    static const char *const methods[] = {
        [WRITE_CREATE] = "POST",        [WRITE_PATCH] = "PATCH",       [WRITE_JSON_PATCH] = "PATCH",
        [WRITE_PATCH_STATUS] = "PATCH", [WRITE_PATCH_SCALE] = "PATCH", [WRITE_DELETE] = "DELETE",
        [WRITE_EVICT] = "POST"};
    request->method = methods[write->verb];
    /* An eviction must be decided again, because the drain may have paused meanwhile. */
    request->ignores_retry_after = write->verb == WRITE_EVICT;
    request->timeout = WRITE_TIMEOUT;
    api_start(api, request, write->path, document_to_json(write->body));
}
