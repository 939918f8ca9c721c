/* Decodes the objects of a list or a watch, and hands them to whatever stores them. */
#pragma once

#include "decode/kinds.h"

enum object_change_type { OBJECT_UPDATED, OBJECT_DELETED, OBJECT_UNDECODABLE };

struct object_change {
    enum object_change_type type;
    const char *key;
    const void *message;       /* for OBJECT_UPDATED */
    json_object *json;         /* the source of `message`, or NULL for protobuf */
    const struct error *error; /* for OBJECT_UNDECODABLE */
    /* Only for protobuf: the source of `message`, and the arena that holds `message`. */
    const void *bytes;
    size_t size;
    struct arena *arena;
};

/* Decodes a protobuf object again, as a `type` with further fields. NULL if it is malformed. */
static inline const void *object_change_unpack(const struct object_change *change,
                                               const ProtobufCMessageDescriptor *type) {
    return message_unpack(change->arena, type, change->bytes, change->size);
}

struct object_sink {
    const struct kind_info *info;
    void (*apply_change)(const struct object_sink *sink, const struct object_change *change);
    /* An object without a change between these two calls has been deleted. */
    void (*begin_list)(const struct object_sink *sink);
    void (*end_list)(const struct object_sink *sink);
    void *context;
};

/* Each applies one change. Returns the object's resource version, or NULL if its metadata cannot be
 * decoded. */
const char *sink_feed_protobuf(const struct object_sink *sink, struct arena *arena,
                               const void *bytes, size_t size, bool deleted);
const char *sink_feed_json(const struct object_sink *sink, json_object *object, bool deleted);
