#include "agent/agent.h"

#include "agent/drain_setup.h"
#include "agent/health_setup.h"
#include "agent/host_setup.h"
#include "agent/sync.h"
#include "agent/traffic_setup.h"
#include "dataplane/inventory.h"
#include "host/directory_owner.h"
#include "host/instance_lock.h"
#include "migration/takeover.h"

struct agent *agent_new(const struct config *config, struct sync_listener listener) {
    struct agent *agent = NEW(struct agent);
    agent->config = config;
    agent->sync_listener = listener;
    agent->cluster = cluster_new(config->node_name);
    agent->routing_inputs = (struct routing_inputs){.cluster = agent->cluster,
                                                    .health = &agent->health,
                                                    .shifts = &agent->shifts,
                                                    .self = agent->cluster->self};
    traffic_setup_initialize(agent);
    FOR_EACH_IN(statistics, agent->statistics, FAMILY_COUNT)
        *statistics = (struct sync_statistics){.all.scale = &doubling_scale,
                                               .full.scale = &doubling_scale,
                                               .partial.scale = &doubling_scale,
                                               .programming.scale = &programming_scale};
    return agent;
}

static int open_source(struct agent *agent, struct error *error) {
    const struct config *config = agent->config;
    if (config->manifests) {
        AUTO_FREE struct manifests *manifests = NEW(struct manifests);
        if (manifests_open(manifests, agent->cluster, config->manifests, error) < 0)
            return -EINVAL;
        agent->manifests = TAKE(manifests);
        return 0;
    }
    AUTO_FREE struct api_source *source = NEW(struct api_source);
    struct kubeconfig_request request = {.path = config->kubeconfig, .master = config->master};
    if (api_source_open(source, agent->cluster, &agent->health, &request, agent->cluster->changed,
                        error) < 0)
        return -EINVAL;
    agent->api_source = TAKE(source);
    return 0;
}

/* The previous agent's table keeps its precedence until the first sync, unless it may be older than
 * kube-proxy's rules. */
static int take_over_node(struct agent *agent, struct error *error) {
    struct dataplane *dataplane = &agent->dataplane;
    if (instance_lock_acquire(&agent->instance_lock, error) < 0)
        return -EINVAL;
    int result = kube_proxy_check_stopped(error);
    struct error legacy_rules;
    bool takes_precedence = result == 0 && !takeover_has_kube_proxy_rules(dataplane->socket) &&
                            kube_proxy_check_legacy_rules(&legacy_rules) == 0;
    FOR_EACH_FAMILY(family)
        heartbeat_adopt_table(&dataplane->heartbeats[family], takes_precedence);
    return result;
}

/* Rules that kube-proxy or another agent has written since are newer than the snapshot. */
static void start_source(struct agent *agent) {
    struct mnl_socket *socket = agent->dataplane.socket;
    struct api_source *source = agent->api_source;
    uint64_t ruleset_id = 1 + (uint64_t)get_random_below(INT64_MAX);
    if (source) {
        source->snapshot.ruleset_id = ruleset_id;
        api_source_start(source, agent->config->runtime_directory,
                         !takeover_has_kube_proxy_rules(socket), inventory_get_ruleset_id(socket));
        ruleset_id = source->snapshot.ruleset_id;
    }
    agent->dataplane.tables[IPV4].ruleset_id = ruleset_id;
    /* Without detection, nothing would end an exclusion that the snapshot has restored. */
    if (!agent->config->probe.enabled)
        health_reset(&agent->health);
}

int agent_start(struct agent *agent, struct error *error) {
    struct callback request_sync = {.function = sync_request, .context = agent};
    sync_open(agent);
    drain_setup_start(agent);
    agent->cluster->changed = request_sync;
    agent->health.state_changed = request_sync;
    if (open_source(agent, error) < 0 || dataplane_open(&agent->dataplane, error) < 0 ||
        take_over_node(agent, error) < 0)
        return -EINVAL;
    directory_take_ownership(agent->config->runtime_directory);
    directory_take_ownership(agent->config->state_directory);
    agent->dataplane.needs_commit = request_sync;
    start_source(agent);
    local_shifts_open(&agent->local_shifts, agent->cluster, agent->config->state_directory);
    sync_request(agent);
    return 0;
}

void agent_free(struct agent *agent, enum agent_exit exit) {
    agent->cluster->changed = (struct callback){};
    agent->health.state_changed = (struct callback){};
    traffic_meter_close(&agent->traffic_meter);
    drain_setup_stop(agent);
    health_setup_stop(agent);
    connect_counter_release(&agent->connect_counter);
    host_setup_stop(agent);
    if (exit == AGENT_STOPS)
        FOR_EACH_FAMILY(family)
            heartbeat_stop(&agent->dataplane.heartbeats[family]);
    dataplane_close(&agent->dataplane);
    router_release(&agent->router);
    shifts_release(&agent->shifts);
    if (agent->api_source)
        api_source_close(agent->api_source);
    if (agent->manifests)
        manifests_close(agent->manifests);
    local_shifts_close(&agent->local_shifts);
    free(agent->api_source);
    free(agent->manifests);
    health_release(&agent->health);
    cluster_free(agent->cluster);
    reader_close(&agent->instance_lock);
    sync_close(agent);
    free(agent);
}

struct agent_status agent_get_status(const struct agent *agent) {
    return (struct agent_status){
        .config = agent->config,
        .cluster = agent->cluster,
        .health = &agent->health,
        .shifts = &agent->shifts,
        .router = &agent->router,
        .dataplane = &agent->dataplane,
        .drainer = &agent->drainer,
        .health_monitor = agent->health_monitor,
        .ejector = agent->ejector,
        .api_source = agent->api_source,
        .statistics = agent->statistics,
        .has_committed = sync_state_has_committed(&agent->sync),
        .is_in_sync = agent->sync.phase == SYNC_SERVING,
        .is_keeping_up = sync_state_is_keeping_up(&agent->sync, agent->config->sync_period,
                                                  get_monotonic_time()),
        .diverts_balancers = agent->diverts_balancers,
        .is_kube_proxy_running = agent->takeover.kube_proxy_pid != 0,
        .last_synced_at = agent->last_synced_at,
        .last_queued_at = agent->last_queued_at,
        .repair_count = agent->dataplane.repair_count + agent->firewall.repair_count,
        .cleanup_failure_count = agent->takeover.failure_count,
    };
}

struct api *agent_get_api(struct agent *agent) {
    return agent->api_source ? &agent->api_source->api : nullptr;
}

struct local_shifts *agent_get_local_shifts(struct agent *agent) {
    return &agent->local_shifts;
}

struct traffic_meter *agent_get_traffic_meter(struct agent *agent) {
    return &agent->traffic_meter;
}

void agent_catch_up(struct agent *agent) {
    sync_run_pending(agent);
}
