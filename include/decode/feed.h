/* The entry point into the cluster model for objects from the API server and from files. */
#pragma once

#include "decode/sink.h"

/* The query string that makes the server omit the objects that feed_put() would ignore. */
char *kind_build_query(const struct cluster *cluster, enum kind kind);

/* Validates an object and stores it. On failure, the stored version is unchanged. */
int feed_put(struct cluster *cluster, enum kind kind, const char *key, const void *object,
             struct error *error);
/* Logs why an object was skipped, and keeps its last good version through the current list. */
void feed_skip(struct cluster *cluster, enum kind kind, const char *key, const char *origin,
               const struct error *error);

/* The sink that stores objects of `kind` in `cluster`. */
struct object_sink feed_make_sink(struct cluster *cluster, enum kind kind);
/* sink_feed_protobuf() and sink_feed_json() for that sink. */
const char *feed_protobuf(struct cluster *cluster, enum kind kind, struct arena *arena,
                          const void *bytes, size_t size, bool deleted);
const char *feed_json(struct cluster *cluster, enum kind kind, json_object *object, bool deleted);
