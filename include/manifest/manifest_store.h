/* The objects that each manifest file defines, and which definition of an object is active. */
#pragma once

#include "base/file.h"
#include "decode/feed.h"

struct manifest_store {
    struct cluster *cluster;
    struct stored_object *objects;
    VECTOR(struct stored_object *) dirty_objects;
    size_t error_count;
};

struct manifest_file {
    char *path;
    VECTOR(struct definition *) definitions;

    struct file_stamp stamp; /* at the last read */
    usec missing_since, writing_since;
    uint64_t content_hash; /* or the error of the last read */
    bool is_queued;        /* for a check whether it has changed */
    UT_hash_handle hh;
};

/* Replaces the definitions of `file`. If `content` cannot be parsed, they are unchanged. */
int manifest_store_read(struct manifest_store *store, struct manifest_file *file,
                        byte_vector *content, struct error *error);
void manifest_store_drop(struct manifest_store *store, struct manifest_file *file);
/* Writes changed objects to the cluster. A move to another file is not a change. */
void manifest_store_apply(struct manifest_store *store);
