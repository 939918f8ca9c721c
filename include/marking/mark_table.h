/* The mark plans of all Services, and their totals. It plans only the Services that a change can
 * affect, and does no I/O. */
#pragma once

#include "marking/mark_plan.h"

/* All that the plans depend on besides the cluster and the shifts. */
struct mark_settings {
    const struct health *health;
    const struct shift *outage; /* as in struct mark_inputs */
    enum marking_state state;
    const char *all_services_reason; /* or NULL */
    uint64_t backends_version;       /* changes when a result of `is_route_backend` does */
    bool (*is_route_backend)(const void *context, const char *service_key);
    const void *context;
};

struct mark_entry {
    const struct service *service; /* NULL if the id is unused */
    struct mark_plan plan;
    uint32_t annotated_count;
};

/* All zero is valid. It refers to the cluster's objects, and is valid until they change. */
struct mark_table {
    VECTOR(struct mark_entry) entries; /* by Service id */
    uint64_t inputs_fingerprint;
    struct marking_report report;
};

/* `changes` must be all since the last call. The first call plans every Service. */
void mark_table_update(struct mark_table *table, const struct cluster *cluster,
                       const struct cluster_changes *changes, const shift_set *shifts,
                       const struct mark_settings *settings);
/* The plan of the slice `key`, or NULL if it needs no write. */
const struct slice_plan *mark_table_find_slice(const struct mark_table *table,
                                               const struct cluster *cluster, const char *key);
void mark_table_release(struct mark_table *table);
