/* An API server for the kinds that a NodePoolDrain touches, and a controller whose watches lag. */
#pragma once

#include "controller/pool_model.h"

enum stored_kind {
    STORED_NODES,
    STORED_SHIFTS,
    STORED_SLICES,
    STORED_DRAINS,
    STORED_PODS,
    STORED_BUDGETS,
    STORED_DEPLOYMENTS,
    STORED_KIND_COUNT,
};

struct watch_event {
    json_object *object;
    bool is_deleted;
    usec due_time;
};

struct simulated_api {
    usec now;
    int64_t last_version;
    json_object *objects[STORED_KIND_COUNT]; /* each by name; a stored object is never changed */
    VECTOR(struct watch_event) events[STORED_KIND_COUNT];
    /* Returns whether the eviction is accepted. */
    bool (*admit_eviction)(struct simulated_api *api, json_object *pod);

    /* The controller's caches. `cluster` is NULL while it is down. */
    struct cluster *cluster;
    struct object_table drains;
    struct workloads *workloads;
    usec start_time;
    const char *host_name;
};

#define FOR_EACH_STORED(item, api, kind)                                                           \
    for (AUTO_JSON json_object *item##_all = simulated_list(api, kind); item##_all;                \
         json_object_put(TAKE(item##_all)))                                                        \
        FOR_EACH_ITEM(item, item##_all)

constexpr usec SIMULATED_LEASE = 20 * SECOND;
constexpr usec MAX_WATCH_DELAY = 2 * SECOND;

void simulated_api_open(struct simulated_api *api);
void simulated_api_close(struct simulated_api *api);
json_object *simulated_get(const struct simulated_api *api, enum stored_kind kind,
                           const char *name);
/* A list that later writes do not change. */
json_object *simulated_list(const struct simulated_api *api, enum stored_kind kind);
/* Applies a merge patch in JSON, where strings may have single quotes. It creates a missing object.
 */
PRINTF_LIKE(4)
void simulated_patch(struct simulated_api *api, enum stored_kind kind, const char *name,
                     const char *format, ...);
/* Respects finalizers. */
void simulated_delete(struct simulated_api *api, enum stored_kind kind, const char *name);

void simulated_controller_start(struct simulated_api *api);
void simulated_controller_kill(struct simulated_api *api);
/* Delivers the events that are due, decides, and applies most of the writes. Returns how many were
 * decided. A drain's selector is a label whose value is ignored. */
unsigned simulated_controller_scan(struct simulated_api *api);
