#include "server/metrics.h"

#include "base/file.h"
#include "dataplane/inventory.h"
#include "netlink/conntrack_stats.h"
#include "server/health_metrics.h"
#include "version.h"

#include <time.h>
#include <unistd.h>

#define SYNC "kubeproxy_sync_proxy_rules_"
#define BY_FAMILY(family) LABELS("ip_family", family_to_string(family))

static void write_histograms(struct exposition *out, const struct agent_status *agent,
                             const char *name, const char *help, const struct histogram *ipv4,
                             const struct histogram *ipv6) {
    expose_metric(out, name, "histogram", help);
    expose_histogram(out, ipv4, BY_FAMILY(IPV4));
    if (agent->dataplane->enabled[IPV6])
        expose_histogram(out, ipv6, BY_FAMILY(IPV6));
}

static void write_by_family(struct exposition *out, const struct agent_status *agent,
                            const char *name, const char *type, const char *help, double ipv4,
                            double ipv6) {
    expose_metric(out, name, type, help);
    expose_sample(out, ipv4, BY_FAMILY(IPV4));
    if (agent->dataplane->enabled[IPV6])
        expose_sample(out, ipv6, BY_FAMILY(IPV6));
}

static void write_syncs(struct exposition *out, const struct agent_status *agent) {
    const struct sync_statistics *ipv4 = &agent->statistics[IPV4], *ipv6 = &agent->statistics[IPV6];
    const struct conntrack_cleaner *cleaners = agent->dataplane->conntrack_cleaners;
    write_histograms(out, agent, SYNC "duration_seconds", "Time taken by a sync.", &ipv4->all,
                     &ipv6->all);
    write_histograms(out, agent, "kubeproxy_sync_full_proxy_rules_duration_seconds",
                     "Time taken by a sync that wrote the whole table.", &ipv4->full, &ipv6->full);
    write_histograms(out, agent, "kubeproxy_sync_partial_proxy_rules_duration_seconds",
                     "Time taken by a sync that wrote only changes.", &ipv4->partial,
                     &ipv6->partial);
    write_histograms(out, agent, "kubeproxy_network_programming_duration_seconds",
                     "Time from a change of a Pod or Service to its rules.", &ipv4->programming,
                     &ipv6->programming);
    write_histograms(out, agent, "kubeproxy_conntrack_reconciler_sync_duration_seconds",
                     "Time taken by a pass over conntrack.", &cleaners[IPV4].durations,
                     &cleaners[IPV6].durations);
    write_by_family(out, agent, "kubeproxy_conntrack_reconciler_deleted_entries_total", "counter",
                    "Stale conntrack entries deleted.", (double)cleaners[IPV4].total_deleted_count,
                    (double)cleaners[IPV6].total_deleted_count);
    write_by_family(out, agent, SYNC "last_timestamp_seconds", "gauge",
                    "When the last sync succeeded.", usec_to_seconds(agent->last_synced_at),
                    usec_to_seconds(agent->last_synced_at));
    write_by_family(out, agent, SYNC "last_queued_timestamp_seconds", "gauge",
                    "When a sync was last asked for.", usec_to_seconds(agent->last_queued_at),
                    usec_to_seconds(agent->last_queued_at));
    write_by_family(out, agent, SYNC "nftables_sync_failures_total", "counter",
                    "Commits that the kernel refused.", (double)ipv4->failure_count,
                    (double)ipv6->failure_count);
    write_by_family(out, agent, SYNC "nftables_cleanup_failures_total", "counter",
                    "Failures to remove the rules of kube-proxy.",
                    (double)agent->cleanup_failure_count, (double)agent->cleanup_failure_count);
}

static void write_repairs(struct exposition *out, const struct agent_status *agent) {
    const struct dataplane *dataplane = agent->dataplane;
    expose_unlabelled_metric(out, "zoneproxy_kube_proxy_running", "gauge",
                             "1 while kube-proxy runs beside this agent.",
                             agent->is_kube_proxy_running);
    expose_unlabelled_metric(
        out, "zoneproxy_repairs_total", "counter",
        "Times that the tables or firewall chains were restored after a change.",
        (double)agent->repair_count);
    expose_unlabelled_metric(out, "zoneproxy_refused_frontends_total", "counter",
                             "Frontends excluded because the kernel rejected them.",
                             (double)dataplane->rejected.total_count);
}

static void write_changes(struct exposition *out, const struct cluster *cluster) {
    expose_unlabelled_metric(out, SYNC "service_changes_pending", "gauge",
                             "Service changes not yet synced.",
                             (double)cluster->pending_changes.object_counts[KIND_SERVICE]);
    expose_unlabelled_metric(out, SYNC "endpoint_changes_pending", "gauge",
                             "EndpointSlice changes not yet synced.",
                             (double)cluster->pending_changes.object_counts[KIND_SLICE]);
    expose_unlabelled_metric(out, SYNC "service_changes_total", "counter",
                             "Service changes received.",
                             (double)cluster->total_changes[KIND_SERVICE]);
    expose_unlabelled_metric(out, SYNC "endpoint_changes_total", "counter",
                             "EndpointSlice changes received.",
                             (double)cluster->total_changes[KIND_SLICE]);
}

static void write_routing(struct exposition *out, const struct agent_status *agent) {
    struct routing_stats stats[FAMILY_COUNT] = {};
    const struct routing_stats *ipv4 = &stats[IPV4], *ipv6 = &stats[IPV6];
    /* A gauge, but promtool lets none end in _total, and dashboards know this name. */
    expose_metric(out, SYNC "no_local_endpoints_total", "untyped",
                  "Service ports with a Local policy and only remote endpoints.");
    FOR_EACH_FAMILY(family) {
        router_add_stats(agent->router, family, &stats[family]);
        expose_sample(out, (double)stats[family].internal_without_local,
                      LABELS("ip_family", family_to_string(family), "traffic_policy", "internal"));
        expose_sample(out, (double)stats[family].external_without_local,
                      LABELS("ip_family", family_to_string(family), "traffic_policy", "external"));
    }
    write_by_family(out, agent, "zoneproxy_service_ports", "gauge", "Service ports served.",
                    (double)ipv4->ports, (double)ipv6->ports);
    write_by_family(out, agent, "zoneproxy_endpoints_in_use", "gauge",
                    "Endpoints that take new connections.", (double)ipv4->endpoints_in_use,
                    (double)ipv6->endpoints_in_use);
    write_by_family(out, agent, "zoneproxy_endpoints_left_out", "gauge",
                    "Endpoints that would be in use but for a shift, an ejection or a dead node.",
                    (double)ipv4->endpoints_excluded, (double)ipv6->endpoints_excluded);
    write_by_family(out, agent, "zoneproxy_fallback_ports", "gauge",
                    "Service ports whose better endpoints are all shifted, ejected or dead.",
                    (double)ipv4->fallback_ports, (double)ipv6->fallback_ports);
    write_by_family(out, agent, "zoneproxy_skipped_ports", "gauge",
                    "Service ports that skip a shift because too few endpoints would remain.",
                    (double)ipv4->skipped_ports, (double)ipv6->skipped_ports);
    expose_unlabelled_metric(out, "zoneproxy_refused_services", "gauge",
                             "Services that are beyond a size limit.",
                             agent->router->refused_services.count);

    const shift_set *shifts = agent->shifts;
    expose_unlabelled_metric(out, "zoneproxy_shifts_in_force", "gauge",
                             "Shifts that apply on this node.", (double)shifts->count);
    expose_metric(out, "zoneproxy_shift_end_timestamp_seconds", "gauge",
                  "When each active shift ends here.");
    FOR_EACH(active, *shifts)
        if (active->ends_at != NEVER)
            expose_sample(out, usec_to_seconds(active->ends_at),
                          LABELS("shift", active->name, "target", active->target));
    expose_metric(out, "zoneproxy_shift_remaining_connections", "gauge",
                  "Established TCP connections to the endpoints that each active shift excludes.");
    FOR_EACH(active, *shifts) {
        const struct remaining_connections *remaining =
            drainer_find_remaining(agent->drainer, active);
        if (remaining)
            expose_sample(out, remaining->count,
                          LABELS("shift", active->name, "target", active->target));
    }
}

static void write_connections(struct exposition *out, const struct dataplane *dataplane) {
    expose_metric(
        out, "zoneproxy_connections_total", "counter",
        "New connections for which a backend was picked, by its zone and the set picked from.");
    FOR_EACH_FAMILY(family) {
        const struct table *table = &dataplane->tables[family];
        AUTO_FREE uint64_t *counts = allocate_zeroed(table->chains.groups.count, sizeof(uint64_t));
        if (!dataplane->enabled[family] ||
            inventory_read_counters(dataplane->socket, table, counts) < 0)
            continue;
        for (size_t index = 0; index < table->chains.groups.count; index++) {
            const struct group *group = &table->chains.groups.items[index];
            if (group->path)
                expose_sample(out, (double)counts[index],
                              LABELS("ip_family", family_to_string(family), "set",
                                     index == GROUP_LOCAL ? "local" : "cluster", "zone",
                                     group->zone ? group->zone->name : ""));
        }
    }
}

static void write_conntrack(struct exposition *out, struct mnl_socket *socket) {
    struct conntrack_stats stats;
    if (conntrack_read_stats(socket, &stats) < 0)
        return;
    expose_unlabelled_metric(out, "zoneproxy_conntrack_entries", "gauge",
                             "Entries in the conntrack table.", (double)stats.entry_count);
    expose_unlabelled_metric(out, "zoneproxy_conntrack_entries_limit", "gauge",
                             "The value of nf_conntrack_max.", (double)stats.entry_limit);
    expose_metric(out, "zoneproxy_conntrack_drops_total", "counter",
                  "Packets that conntrack dropped and entries that it evicted, by kernel counter.");
    expose_sample(out, (double)stats.drop_count, LABELS("reason", "drop"));
    expose_sample(out, (double)stats.early_drop_count, LABELS("reason", "early_drop"));
    expose_sample(out, (double)stats.insert_failure_count, LABELS("reason", "insert_failed"));
}

static void write_events(struct exposition *out, const struct event_poster *poster) {
    expose_metric(out, "zoneproxy_events_total", "counter",
                  "Kubernetes Events, posted or dropped by a limit or refusal.");
    expose_sample(out, (double)poster->posted, LABELS("outcome", "posted"));
    expose_sample(out, (double)poster->dropped, LABELS("outcome", "dropped"));
}

static void write_probes(struct exposition *out, struct probe_counts counts, const char *name) {
    expose_metric(out, name, "counter", "Health probes answered.");
    expose_sample(out, (double)counts.passed, LABELS("code", "200"));
    expose_sample(out, (double)counts.failed, LABELS("code", "503"));
}

static void write_requests(struct exposition *out, const struct api *api) {
    const char *host = strstr(api->credentials.config.server, "://") + 3;
    expose_metric(out, "rest_client_requests_total", "counter",
                  "Requests to the API server that have ended.");
    FOR_EACH(counter, api->request_counters) {
        AUTO_FREE char *code =
            counter->status ? format_string("%ld", counter->status) : copy_string("<error>");
        expose_sample(out, (double)counter->count,
                      LABELS("code", code, "host", host, "method", counter->method));
    }
}

static void write_process(struct exposition *out, const struct agent_status *agent) {
    struct timespec cpu;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
    expose_unlabelled_metric(out, "process_cpu_seconds_total", "counter", "CPU time used.",
                             (double)cpu.tv_sec + (double)cpu.tv_nsec / 1e9);
    expose_unlabelled_metric(out, "process_start_time_seconds", "gauge",
                             "When the process started.",
                             usec_to_seconds(agent->cluster->started_at));
    AUTO_FREE char *pages = file_read_value("/proc/self/statm");
    if (pages) {
        char *rest;
        double page = (double)sysconf(_SC_PAGESIZE);
        expose_unlabelled_metric(out, "process_virtual_memory_bytes", "gauge", "Virtual memory.",
                                 strtod(pages, &rest) * page);
        expose_unlabelled_metric(out, "process_resident_memory_bytes", "gauge", "Resident memory.",
                                 strtod(rest, nullptr) * page);
    }
    expose_metric(out, "zoneproxy_build_info", "gauge", "The version that is running.");
    expose_sample(out, 1, LABELS("version", VERSION));
}

void metrics_write(const struct agent_status *agent, struct probe_counts healthz,
                   struct probe_counts livez, byte_vector *output) {
    struct exposition out = {.text = output};
    write_syncs(&out, agent);
    write_repairs(&out, agent);
    write_changes(&out, agent->cluster);
    write_routing(&out, agent);
    write_connections(&out, agent->dataplane);
    write_conntrack(&out, agent->dataplane->socket);
    write_probes(&out, healthz, "kubeproxy_proxy_healthz_total");
    write_probes(&out, livez, "kubeproxy_proxy_livez_total");
    health_metrics_write(&out, agent);
    if (agent->api_source) {
        write_requests(&out, &agent->api_source->api);
        write_events(&out, &agent->api_source->events);
    }
    write_process(&out, agent);
}

void metrics_write_indicators(const struct agent_status *agent, byte_vector *output) {
    struct exposition out = {.text = output};
    expose_metric(&out, "kubernetes_healthcheck", "gauge", "Whether a health check passes.");
    expose_sample(&out, agent->is_keeping_up, LABELS("name", "sync", "type", "livez"));
}
