/* Kubernetes objects as protobuf-c messages, decoded from protobuf or JSON. */
#pragma once

#include "base/clock.h"
#include "base/document.h"
#include "kubernetes.pb-c.h"

#include <obstack.h>

/* Ten times what etcd stores by default. */
constexpr size_t OBJECT_SIZE_LIMIT = 16 << 20;

/* Every protobuf reply and every object in a watch starts with these four bytes. */
#define ENVELOPE_MAGIC "k8s"

/* Holds the messages of one object. They are not freed one by one. */
struct arena {
    struct obstack stack;
    void *start;
    ProtobufCAllocator allocator;
};

/* Returns the process's only arena after freeing all its messages. */
struct arena *arena_reset();

/* Each returns NULL for malformed input. */
void *message_unpack(struct arena *arena, const ProtobufCMessageDescriptor *type, const void *bytes,
                     size_t size);
/* Returns the envelope's payload. */
const ProtobufCBinaryData *message_unwrap(struct arena *arena, const void *bytes, size_t size);
/* The message borrows its strings from `value`. Unknown keys are ignored. */
void *message_from_json(struct arena *arena, const ProtobufCMessageDescriptor *type,
                        json_object *value, struct error *error);

/* 0 for NULL, and for a time that is out of range. */
usec message_get_time(const K8s__Time *time);
/* Never NULL. */
const K8s__ObjectMeta *message_get_metadata(const void *object);
/* NULL if no owner controls the object. */
const K8s__OwnerReference *message_find_controller(const K8s__ObjectMeta *metadata);
const char *message_get_label(const K8s__ObjectMeta *metadata, const char *key);
const char *message_get_annotation(const K8s__ObjectMeta *metadata, const char *key);
