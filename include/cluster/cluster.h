/* The one model that every source feeds. It records what has changed since the last sync. */
#pragma once

#include "base/loop.h"
#include "cluster/changes.h"

struct cluster {
    struct object *objects[KIND_COUNT];
    uint32_t epochs[KIND_COUNT];
    uint64_t total_changes[KIND_COUNT];
    struct zone *zones;
    uint32_t service_id_count;
    VECTOR(uint32_t) free_service_ids;
    uint64_t last_node_serial;
    uint64_t nodes_version; /* incremented when a Node changes, gains its first endpoint or
                               loses its last */
    struct endpoint_attributes *attribute_sets;
    struct node *self;
    usec started_at;
    bool keeps_headless; /* also holds the Services that agents do not serve */
    struct cluster_changes pending_changes;
    struct callback changed;
};

#define FOR_EACH_OBJECT(type, item, cluster, kind)                                                 \
    for (struct type *item = (struct type *)(cluster)->objects[kind], *item##_next;                \
         item && (item##_next = item->object.hh.next, true); item = item##_next)

struct cluster *cluster_new(const char *node_name);
void cluster_clear(struct cluster *cluster);
void cluster_free(struct cluster *cluster);

/* Each of these takes ownership of its last argument's contents, and of `spec` itself. */
void cluster_put_service(struct cluster *cluster, const char *key, struct service_spec *spec);
void cluster_put_slice(struct cluster *cluster, const char *key, const char *service_key,
                       struct slice *slice);
/* Records no change if only the resource version differs. */
void cluster_put_node(struct cluster *cluster, const char *name, struct node_info *info);
void cluster_put_service_cidr(struct cluster *cluster, const char *name, cidr_vector *cidrs);
void cluster_put_shift(struct cluster *cluster, const char *name, struct shift *shift);
void cluster_remove(struct cluster *cluster, enum kind kind, const char *key);

/* What is neither put nor kept between the beginning and the end of a list has been deleted. */
void cluster_begin_list(struct cluster *cluster, enum kind kind);
void cluster_keep(struct cluster *cluster, enum kind kind, const char *key);
void cluster_end_list(struct cluster *cluster, enum kind kind);
/* Ends a list that held the slices of one Service. */
void cluster_end_list_of_slices(struct cluster *cluster, const char *service_key);

/* Returns the pending changes. Later ones belong to the next change set. */
struct cluster_changes cluster_take_changes(struct cluster *cluster);
/* Frees `changes`, and the deleted Services that they refer to. */
void cluster_release_changes(struct cluster *cluster, struct cluster_changes *changes);
/* Takes and releases the pending changes. */
void cluster_discard_changes(struct cluster *cluster);

/* Counts this node, and those that only endpoints name. */
unsigned cluster_count_nodes(const struct cluster *cluster);
/* `attributes` may belong to another model than `cluster`, which has the Nodes. NULL if unknown. */
const struct zone *cluster_get_endpoint_zone(const struct cluster *cluster,
                                             const struct endpoint_attributes *attributes);
/* The resource version of the Node `name`, or "0" if it is unknown. */
const char *cluster_get_node_version(const struct cluster *cluster, const char *name);
/* A random delay for a request that every agent makes at the same time. Together they then send
 * about 200 requests a second. */
usec cluster_get_request_jitter(const struct cluster *cluster);

/* shared_values.c: reference-counted values. The empty name gives NULL. */

/* The zones that Nodes or endpoints are in, and unless `nodes` is NULL those nodes. Sorted. */
void cluster_list_zones_and_nodes(const struct cluster *cluster, string_vector *zones,
                                  string_vector *nodes);
struct zone *zone_acquire(struct cluster *cluster, const char *name);
void zone_release(struct cluster *cluster, struct zone *zone);
struct node *node_acquire(struct cluster *cluster, const char *name);
/* Ignores `version`. */
bool node_info_equal(const struct node_info *a, const struct node_info *b);
void node_info_clear(struct cluster *cluster, struct node_info *info);
void node_release(struct cluster *cluster, struct node *node);
struct endpoint_attributes *attributes_acquire(struct cluster *cluster,
                                               const struct endpoint_attribute_values *values);
void attributes_release(struct cluster *cluster, struct endpoint_attributes *attributes);

/* objects.c: each accepts a partly built object that was never stored. */

void service_spec_free(struct service_spec *spec);
void slice_clear(struct cluster *cluster, struct slice *slice);
void shift_clear(struct cluster *cluster, struct shift *shift);

/* store.c */

void *cluster_find(const struct cluster *cluster, enum kind kind, const char *key);
/* Stores a copy of `contents`, which start with a struct object, and returns it. */
void *object_insert(struct cluster *cluster, enum kind kind, const char *key, const void *contents,
                    size_t size);
void object_delete(struct cluster *cluster, enum kind kind, struct object *object);
