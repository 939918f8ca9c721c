/* A write to one object, as a value: built without I/O, and then sent asynchronously. */
#pragma once

#include "decode/feed.h"
#include "kube/api.h"

enum write_verb {
    WRITE_CREATE,
    WRITE_PATCH,
    WRITE_JSON_PATCH,
    WRITE_PATCH_STATUS,
    WRITE_PATCH_SCALE,
    WRITE_DELETE,
    WRITE_EVICT, /* its `version` is the Pod's uid */
};

struct api_write {
    enum write_verb verb;
    char *path;
    json_object *body; /* the object, a patch, or DeleteOptions */
    char *log_message; /* for after its success, or NULL */
};

/* The path of the object with `key`. */
char *object_build_path(enum kind kind, const char *key);

/* Starts a write to the object with `key`; the caller adds its fields to `write->body`. Every verb
 * but WRITE_CREATE requires `version`, the resourceVersion on which the write was decided. The API
 * server answers 409 if the object has changed since. */
void api_write_init(struct api_write *write, enum write_verb verb, enum kind kind, const char *key,
                    const char *version);
/* The same for a kind that is not part of the cluster model. */
void api_write_init_for_kind(struct api_write *write, enum write_verb verb,
                             const struct kind_info *info, const char *key, const char *version);
/* Sets one entry of the mapping at `path`, whose key may contain dots. NULL removes it. */
void api_write_set_map_entry(struct api_write *write, const char *path, const char *key,
                             const char *value);
/* Appends an operation to a WRITE_JSON_PATCH. Takes ownership of `value`, which may be NULL. */
void api_write_add_operation(struct api_write *write, const char *operation, const char *path,
                             json_object *value);
void api_write_release(struct api_write *write);

/* Copies `write` into `request`, whose `finished` and `context` the caller has set. */
void api_write_start(struct api *api, struct api_request *request, const struct api_write *write);
