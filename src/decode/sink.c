#include "decode/sink.h"

static enum object_change_type get_change_type(const void *message, bool deleted) {
    if (deleted)
        return OBJECT_DELETED;
    return message ? OBJECT_UPDATED : OBJECT_UNDECODABLE;
}

const char *sink_feed_protobuf(const struct object_sink *sink, struct arena *arena,
                               const void *bytes, size_t size, bool deleted) {
    static const struct error malformed = {.message = "its protobuf encoding is malformed"};
    const void *message = deleted ? nullptr : message_unpack(arena, sink->info->type, bytes, size);
    const void *metadata_source =
        message ? message : message_unpack(arena, &k8s__object__descriptor, bytes, size);
    if (!metadata_source)
        return nullptr;
    const K8s__ObjectMeta *metadata = message_get_metadata(metadata_source);
    AUTO_FREE char *key = kind_info_build_key(sink->info, metadata->namespace_, metadata->name);
    sink->apply_change(sink, &(struct object_change){.type = get_change_type(message, deleted),
                                                     .key = key,
                                                     .message = message,
                                                     .error = &malformed,
                                                     .bytes = bytes,
                                                     .size = size,
                                                     .arena = arena});
    return string_or_default(metadata->resourceversion, "");
}

const char *sink_feed_json(const struct object_sink *sink, json_object *object, bool deleted) {
    const char *name = document_get_string(object, "metadata.name");
    if (!name)
        return nullptr;
    struct error error;
    AUTO_FREE char *key =
        kind_info_build_key(sink->info, document_get_string(object, "metadata.namespace"), name);
    const void *message = message_from_json(arena_reset(), sink->info->type, object, &error);
    sink->apply_change(sink, &(struct object_change){.type = get_change_type(message, deleted),
                                                     .key = key,
                                                     .message = message,
                                                     .json = object,
                                                     .error = &error});
    return string_or_default(document_get_string(object, "metadata.resourceVersion"), "");
}
