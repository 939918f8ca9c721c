#include "decode/feed.h"

#include "decode/decode.h"

#define HEADLESS_LABEL "service.kubernetes.io/headless"

/* The label that excludes an object of `kind`, or NULL. As in kube-proxy, each label counts on one
 * kind only. Headless Services are excluded by the decoder, because the field selector for them
 * needs Kubernetes 1.31. */
static const char *get_excluding_label(const struct cluster *cluster, enum kind kind) {
    if (cluster->keeps_headless)
        return nullptr;
    if (kind == KIND_SERVICE)
        return PROXY_NAME_LABEL;
    return kind == KIND_SLICE ? HEADLESS_LABEL : nullptr;
}

char *kind_build_query(const struct cluster *cluster, enum kind kind) {
    const char *label = get_excluding_label(cluster, kind);
    return label ? format_string("labelSelector=!%s", label) : copy_string("");
}

static int decode_object(struct cluster *cluster, enum kind kind, const char *key,
                         const void *object, struct error *error) {
    const K8s__ObjectMeta *metadata = message_get_metadata(object);
    if (string_is_empty(metadata->name))
        return FAIL(error, "metadata.name is missing");
    const char *excluding_label = get_excluding_label(cluster, kind);
    if (excluding_label && message_get_label(metadata, excluding_label))
        return DECODE_IGNORED;
    switch (kind) {
    case KIND_SERVICE:
        return decode_service(cluster, key, object, error);
    case KIND_SLICE:
        return decode_slice(cluster, key, object, error);
    case KIND_NODE:
        return decode_node(cluster, key, object);
    case KIND_SERVICE_CIDR:
        return decode_service_cidr(cluster, key, object, error);
    default:
        return decode_shift(cluster, key, object, error);
    }
}

int feed_put(struct cluster *cluster, enum kind kind, const char *key, const void *object,
             struct error *error) {
    int result = decode_object(cluster, kind, key, object, error);
    if (result == DECODE_IGNORED)
        cluster_remove(cluster, kind, key);
    return result < 0 ? result : 0;
}

void feed_skip(struct cluster *cluster, enum kind kind, const char *key, const char *origin,
               const struct error *error) {
    const struct service *service =
        kind == KIND_SERVICE ? cluster_find(cluster, kind, key) : nullptr;
    bool has_stored_version =
        service ? service->spec != nullptr : cluster_find(cluster, kind, key) != nullptr;
    cluster_keep(cluster, kind, key);
    log_error("%s%sskipping %s %s: %s%s", string_or_default(origin, ""), origin ? ": " : "",
              kinds[kind].name, key, error->message,
              has_stored_version ? "; its last good version stays" : "");
}

static void store_shift_status(struct cluster *cluster, const char *key, json_object *object) {
    struct shift *shift = cluster_find(cluster, KIND_SHIFT, key);
    if (!shift)
        return;
    json_object_put(shift->status);
    shift->status = json_object_get(document_get(object, "status"));
}

static enum kind get_sink_kind(const struct object_sink *sink) {
    return (enum kind)(sink->info - kinds);
}

static void apply_change(const struct object_sink *sink, const struct object_change *change) {
    struct cluster *cluster = sink->context;
    enum kind kind = get_sink_kind(sink);
    struct error error;
    if (change->type == OBJECT_DELETED)
        cluster_remove(cluster, kind, change->key);
    else if (change->type == OBJECT_UNDECODABLE)
        feed_skip(cluster, kind, change->key, nullptr, change->error);
    else if (feed_put(cluster, kind, change->key, change->message, &error) < 0)
        feed_skip(cluster, kind, change->key, nullptr, &error);
    if (kind == KIND_SHIFT && change->json && !cluster->self)
        store_shift_status(cluster, change->key, change->json);
}

static void begin_list(const struct object_sink *sink) {
    cluster_begin_list(sink->context, get_sink_kind(sink));
}

static void end_list(const struct object_sink *sink) {
    cluster_end_list(sink->context, get_sink_kind(sink));
}

struct object_sink feed_make_sink(struct cluster *cluster, enum kind kind) {
    return (struct object_sink){.info = &kinds[kind],
                                .apply_change = apply_change,
                                .begin_list = begin_list,
                                .end_list = end_list,
                                .context = cluster};
}

const char *feed_protobuf(struct cluster *cluster, enum kind kind, struct arena *arena,
                          const void *bytes, size_t size, bool deleted) {
    struct object_sink sink = feed_make_sink(cluster, kind);
    return sink_feed_protobuf(&sink, arena, bytes, size, deleted);
}

const char *feed_json(struct cluster *cluster, enum kind kind, json_object *object, bool deleted) {
    struct object_sink sink = feed_make_sink(cluster, kind);
    return sink_feed_json(&sink, object, deleted);
}
