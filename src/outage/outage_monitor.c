#include "outage/outage_monitor.h"

#include "health/prober.h"
#include "outage/outage_policy.h"
#include "outage/reachability.h"
#include "outage/report_poller.h"

#include <limits.h>
#include <unistd.h>

/* Under the 200 ms within which probe_send_unfiltered() requires an answered probe to be closed. */
constexpr usec TICK_PERIOD = 100 * MILLISECOND;
/* With the requests of both pollers, this fits the default limit of 1,024 descriptors. */
constexpr size_t MAX_PENDING_PROBES = 400;
constexpr usec MIN_NODE_UPDATE_PERIOD = SECOND;
/* Nodes are retired without any change to their objects. */
constexpr usec MAX_NODE_UPDATE_PERIOD = 10 * SECOND;

struct pending_probe {
    char *node_name;
    int fd;
    usec send_time;
};

struct outage_monitor {
    const struct cluster *cluster;
    struct outage_settings settings;
    struct callback changed;

    struct observations observations;
    uint64_t node_change_count; /* of `cluster`, at `node_update_time` */
    usec node_update_time;
    VECTOR(struct pending_probe) probes;
    struct report_poller poller;
    struct outage_policy policy;
    struct timer timer;
    struct log_filter probe_failure_filter;
};

static void update_nodes(struct outage_monitor *monitor, usec now) {
    monitor->node_change_count = monitor->cluster->total_changes[KIND_NODE];
    monitor->node_update_time = now;
    observations_update_nodes(&monitor->observations, monitor->cluster, now);
}

static void release_probe(struct pending_probe *probe) {
    close(probe->fd);
    free(probe->node_name);
}

static void collect_probe_results(struct outage_monitor *monitor, usec now) {
    uint32_t pending_count = 0;
    FOR_EACH(probe, monitor->probes) {
        bool is_answered = probe_is_answered_unfiltered(probe->fd);
        if (!is_answered && now - probe->send_time < OUTAGE_PROBE_TIMEOUT) {
            monitor->probes.items[pending_count++] = *probe;
            continue;
        }
        reachability_record_result(&monitor->observations, probe->node_name, probe->send_time,
                                   is_answered, now);
        release_probe(probe);
    }
    monitor->probes.count = pending_count;
}

static void send_due_probes(struct outage_monitor *monitor, usec now) {
    observed_node_vector nodes = {};
    reachability_schedule_probes(&monitor->observations, now,
                                 MAX_PENDING_PROBES - monitor->probes.count, &nodes);
    FOR_EACH(entry, nodes) {
        const struct observed_node *node = *entry;
        uint16_t port = node->probes.uses_health_port ? monitor->settings.health_port
                                                      : monitor->settings.probe_port;
        int fd = probe_send_unfiltered(&node->address, port);
        if (fd < 0)
            log_once(&monitor->probe_failure_filter, LOG_WARNING, "cannot probe nodes: %s",
                     strerror(-fd));
        else
            PUSH(monitor->probes,
                 (struct pending_probe){
                     .node_name = copy_string(node->target.name), .fd = fd, .send_time = now});
    }
    RELEASE(nodes);
}

static void on_tick(void *context) {
    struct outage_monitor *monitor = context;
    usec now = get_monotonic_time();
    timer_start_after(&monitor->timer, TICK_PERIOD);
    bool have_nodes_changed =
        monitor->node_change_count != monitor->cluster->total_changes[KIND_NODE];
    if (now - monitor->node_update_time >=
        (have_nodes_changed ? MIN_NODE_UPDATE_PERIOD : MAX_NODE_UPDATE_PERIOD))
        update_nodes(monitor, now);
    collect_probe_results(monitor, now);
    if (outage_policy_evaluate(&monitor->policy, &monitor->observations, now))
        callback_run(monitor->changed);
    send_due_probes(monitor, now);
    report_poller_send_due(&monitor->poller, now);
}

struct outage_monitor *outage_monitor_open(const struct cluster *cluster,
                                           struct outage_settings settings,
                                           struct callback changed) {
    struct outage_monitor *monitor = NEW(struct outage_monitor);
    *monitor =
        (struct outage_monitor){.cluster = cluster, .settings = settings, .changed = changed};
    usec now = get_monotonic_time();
    update_nodes(monitor, now);
    const struct shift *shift = outage_find_unexpired_shift(cluster, get_wall_time());
    outage_policy_init(&monitor->policy, &monitor->observations, shift,
                       (unsigned short)get_random_below(USHRT_MAX), now);
    report_poller_open(&monitor->poller, &monitor->observations, settings.health_port);
    timer_open(&monitor->timer, on_tick, monitor);
    timer_start_after(&monitor->timer, 0);
    return monitor;
}

const struct outage_report *outage_monitor_get_report(const struct outage_monitor *monitor) {
    return &monitor->policy.report;
}

void outage_monitor_free(struct outage_monitor *monitor) {
    if (!monitor)
        return;
    timer_close(&monitor->timer);
    report_poller_close(&monitor->poller);
    FOR_EACH(probe, monitor->probes)
        release_probe(probe);
    RELEASE(monitor->probes);
    outage_policy_release(&monitor->policy);
    observations_release(&monitor->observations);
    free(monitor);
}
