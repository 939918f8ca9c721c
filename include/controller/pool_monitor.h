/* Watches NodePoolDrains, and the workloads while a drain is unfinished. It holds the writes of the
 * last decision, and exists only in the leader. */
#pragma once

#include "controller/pool_model.h"
#include "kube/event_poster.h"
#include "kube/reflector.h"

struct pool_monitor {
    struct api *api;
    struct callback changed;
    usec lease;
    struct object_table drains;
    struct object_sink drain_sink;
    struct reflector drain_reflector;
    struct workloads *workloads; /* NULL while no drain needs them */
    struct reflector workload_reflectors[WORKLOAD_KIND_COUNT];
    usec workloads_time; /* since when they have been current, or 0 */
    struct event_poster poster;
    pool_write_vector writes;
    const void *superseded_status; /* the entry that an update with the same spec is replacing */
};

struct pool_monitor *pool_monitor_open(struct api *api, const struct cluster *cluster, usec lease,
                                       struct callback changed);
/* Appends the selectors of the unfinished drains. */
void pool_monitor_list_selectors(const struct pool_monitor *monitor, string_vector *selectors);
/* Replaces `monitor->writes`. Called for each scan. */
void pool_monitor_update(struct pool_monitor *monitor, const struct controller_model *model);
/* Accepts NULL. */
void pool_monitor_free(struct pool_monitor *monitor);
