#include "controller/pool_monitor.h"

#include "controller/pool_decision.h"
#include "controller/pool_events.h"

#include <sys/param.h>
#include <sys/utsname.h>

/* Above this many nodes, the lease grows in proportion. */
constexpr unsigned LEASE_NODE_COUNT = 2000;
constexpr struct token_bucket EVENT_RATE_LIMIT = {.burst = 20, .interval = SECOND};

static void fill_drain(void *context, void *entry, const void *previous_entry,
                       const struct object_change *change) {
    struct pool_monitor *monitor = context;
    struct pool_drain *drain = entry;
    const struct pool_drain *previous = previous_entry;
    pool_drain_decode(drain, change->json);
    if (!previous || !strings_equal(previous->uid, drain->uid))
        return;
    pool_events_post(&monitor->poster, drain, &previous->status);
    if (previous->generation == drain->generation)
        monitor->superseded_status = previous;
}

/* No eviction that was decided before a pause, a rollback or a deletion may start after it. */
static void clear_drain(void *context, void *entry) {
    struct pool_monitor *monitor = context;
    if (TAKE(monitor->superseded_status) != entry)
        pool_writes_release(&monitor->writes);
    pool_drain_release(entry);
}

static const struct entry_type drain_entry_type = {
    .size = sizeof(struct pool_drain), .fill = fill_drain, .clear = clear_drain};

static void start_reflector(struct pool_monitor *monitor, struct reflector *reflector,
                            const struct object_sink *sink) {
    *reflector =
        (struct reflector){.listing = {.api = monitor->api, .sink = sink},
                           .if_absent = "node pools are not drained until deploy/crd.yaml and "
                                        "deploy/controller-rbac.yaml are applied",
                           .synced_changed = monitor->changed};
    reflector_start(reflector);
}

struct pool_monitor *pool_monitor_open(struct api *api, const struct cluster *cluster, usec lease,
                                       struct callback changed) {
    struct pool_monitor *monitor = NEW(struct pool_monitor);
    *monitor = (struct pool_monitor){
        .api = api,
        .changed = changed,
        .lease = lease,
        .drains = {.type = &drain_entry_type, .context = monitor, .changed = changed}};
    monitor->drain_sink = object_table_make_sink(&monitor->drains, &pool_drain_kind);
    start_reflector(monitor, &monitor->drain_reflector, &monitor->drain_sink);
    event_poster_open(&monitor->poster, api, cluster);
    monitor->poster.rate_limit = EVENT_RATE_LIMIT;
    return monitor;
}

void pool_monitor_list_selectors(const struct pool_monitor *monitor, string_vector *selectors) {
    FOR_EACH_ENTRY(pool_drain, drain, &monitor->drains)
        if (!pool_phase_is_final(drain->status.phase))
            PUSH(*selectors, copy_string(drain->spec.node_selector));
}

static void stop_workload_watches(struct pool_monitor *monitor) {
    if (!monitor->workloads)
        return;
    FOR_EACH_IN(reflector, monitor->workload_reflectors, WORKLOAD_KIND_COUNT)
        reflector_stop(reflector);
    workloads_free(TAKE(monitor->workloads));
}

static bool has_unfinished_drain(const struct pool_monitor *monitor) {
    FOR_EACH_ENTRY(pool_drain, drain, &monitor->drains)
        if (!pool_phase_is_final(drain->status.phase))
            return true;
    return false;
}

static void update_workload_watches(struct pool_monitor *monitor) {
    if (!has_unfinished_drain(monitor)) {
        stop_workload_watches(monitor);
    } else if (!monitor->workloads) {
        monitor->workloads = workloads_new(monitor->changed);
        for (enum workload_kind kind = 0; kind < WORKLOAD_KIND_COUNT; kind++)
            start_reflector(monitor, &monitor->workload_reflectors[kind],
                            &monitor->workloads->sinks[kind]);
    }
}

static const char *find_pending_list(const struct pool_monitor *monitor,
                                     const struct controller_model *model) {
    if (!model->has_endpoints)
        return kinds[KIND_SLICE].plural;
    for (enum workload_kind kind = 0; kind < WORKLOAD_KIND_COUNT; kind++)
        if (!monitor->workloads || !reflector_is_current(&monitor->workload_reflectors[kind]))
            return workload_kinds[kind].plural;
    return nullptr;
}

/* Every agent receives each renewal, so their rate is limited. */
static usec get_lease(const struct pool_monitor *monitor, const struct cluster *cluster) {
    return monitor->lease * MAX(cluster_count_nodes(cluster), LEASE_NODE_COUNT) / LEASE_NODE_COUNT;
}

void pool_monitor_update(struct pool_monitor *monitor, const struct controller_model *model) {
    pool_writes_release(&monitor->writes);
    /* An incomplete list of drains would make their cordons and shifts look abandoned. */
    if (!reflector_is_current(&monitor->drain_reflector))
        return;
    update_workload_watches(monitor);
    const char *pending_list = find_pending_list(monitor, model);
    if (pending_list)
        monitor->workloads_time = 0;
    else if (!monitor->workloads_time)
        monitor->workloads_time = model->now;
    struct utsname host;
    uname(&host);
    monitor->writes = pool_decide_writes(
        &(struct pool_model){.base = model,
                             .drains = &monitor->drains,
                             .workloads = pending_list ? nullptr : monitor->workloads,
                             .pending_list = pending_list,
                             .host_name = host.nodename,
                             .workloads_time = monitor->workloads_time,
                             .lease = get_lease(monitor, model->cluster),
                             .clock_offset = monitor->api->clock_offset});
}

void pool_monitor_free(struct pool_monitor *monitor) {
    if (!monitor)
        return;
    stop_workload_watches(monitor);
    reflector_stop(&monitor->drain_reflector);
    monitor->drains.changed = (struct callback){};
    object_table_clear(&monitor->drains);
    event_poster_close(&monitor->poster);
    pool_writes_release(&monitor->writes);
    free(monitor);
}
