#include "agent/sync.h"

#include "agent/connect_report.h"
#include "agent/drain_setup.h"
#include "agent/health_setup.h"
#include "agent/host_setup.h"
#include "agent/node_settings.h"
#include "agent/sync_report.h"
#include "routing/balancers.h"
#include "sysctl/sysctl.h"

#include <malloc.h>

void sync_request(void *context) {
    struct agent *agent = context;
    rebalancer_record_durations(&agent->drainer.rebalancer);
    bool was_waiting = agent->sync.waiting_since != 0;
    if (sync_state_request(&agent->sync, get_monotonic_time()))
        timer_start_after(&agent->sync_timer, 0);
    if (!was_waiting && agent->sync.waiting_since)
        agent->last_queued_at = get_wall_time();
}

static void update_active_shifts(struct agent *agent) {
    struct clock_reading now = {.wall = get_wall_time(), .monotonic = get_monotonic_time()};
    if (agent->cluster->pending_changes.object_counts[KIND_SHIFT] ||
        now.wall >= agent->shift_deadline.wall ||
        now.monotonic >= agent->shift_deadline.monotonic) {
        shift_set previous = agent->shifts;
        agent->shifts = (shift_set){};
        shifts_select_active(agent->cluster, now, &previous, &agent->shifts);
        agent->shift_deadline = shifts_get_next_deadline(&agent->shifts);
        report_shift_changes(&previous, &agent->shifts);
        connect_report_update_baselines(agent);
        shifts_release(&previous);
    }
    timer_start_at(&agent->expiry_timer, agent->shift_deadline.wall);
    timer_start_at(&agent->drain_timer, agent->shift_deadline.monotonic);
}

/* Whether a zone shift is active while some endpoint takes its zone from another Node. */
static bool shift_needs_node_zones(const struct agent *agent) {
    if (agent->shifts.zones)
        FOR_EACH_OBJECT(node, node, agent->cluster, KIND_NODE)
            if (node->zoneless_attribute_sets && node != agent->cluster->self)
                return true;
    return false;
}

static bool shift_needs_node_list(const struct agent *agent) {
    const struct node *self = agent->cluster->self;
    return shift_needs_node_zones(agent) ||
           (shifts_cover(&agent->shifts, self, self->info.zone) &&
            !balancers_have_unshifted_endpoint(&agent->routing_inputs));
}

/* The Node list may be days old. New shifts have it read again only if the result depends on it. */
static void refresh_node_cache(struct agent *agent, bool has_new_shifts) {
    struct node_cache *node_cache = &agent->api_source->node_cache;
    if (!node_cache->has_listed || (has_new_shifts && shift_needs_node_list(agent)))
        node_cache_list(node_cache, false);
    node_cache->fetches_nodes_without_endpoints = agent->router.planner.pool.zone_aware_count > 0;
    node_cache_fetch_unknown(node_cache);
}

static void handle_failure(struct agent *agent, int status, const struct error *error) {
    if (!sync_state_has_committed(&agent->sync) && status != -ENOMEM) {
        log_error("%s", error->message);
        loop_quit(EXIT_FAILURE);
    } else {
        log_error("%s; the last good rules stay", error->message);
    }
    FOR_EACH_FAMILY(family)
        agent->statistics[family].failure_count++;
    timer_start_after(
        &agent->sync_timer,
        sync_state_record_failure(&agent->sync, agent->config->sync_period, get_monotonic_time()));
}

static void handle_success(struct agent *agent, const struct cluster_changes *changes,
                           const struct commit_result *result, usec started_at) {
    bool is_first = !sync_state_has_committed(&agent->sync);
    usec duration = get_monotonic_time() - started_at;
    sync_state_record_success(&agent->sync);
    report_sync(agent, changes, result, duration);
    if (is_first) {
        report_first_sync(agent, duration);
        /* Only now is the conntrack module sure to be loaded. */
        sysctls_apply(agent->config);
        dataplane_enable_resets(&agent->dataplane, &agent->health);
        health_setup_start(agent);
        host_setup_start(agent);
    } else {
        host_setup_update(agent, changes, result);
    }
    health_setup_update(agent);
    dataplane_schedule_resets(&agent->dataplane, &agent->health);
    if (result->changed_rules)
        pacer_record_commit(&agent->pacer, agent->dataplane.socket, started_at);
}

static void run_pipeline(struct agent *agent, usec started_at) {
    struct cluster_changes changes = cluster_take_changes(agent->cluster);
    bool is_first = agent->sync.phase == SYNC_WAITING_FOR_SOURCE;
    if (is_first || changes.self_changed || changes.object_counts[KIND_SERVICE_CIDR])
        node_settings_apply(agent->config, &agent->routing_inputs, &agent->dataplane);
    if (agent->api_source)
        snapshot_record(&agent->api_source->snapshot, &changes,
                        api_source_has_lists(agent->api_source));

    uint64_t exemptions = drain_setup_hash_exemptions(agent, &changes);
    struct plan_update plans =
        router_compute_plans(&agent->router, &agent->routing_inputs, &changes);
    struct dataplane_delta delta = dataplane_diff(&agent->dataplane, &plans);
    struct commit_result result;
    struct error error;
    int status = dataplane_commit(&agent->dataplane, &delta, &result, &error);

    agent->diverts_balancers = balancers_should_avoid_node(&agent->routing_inputs);
    report_plans(agent, &plans);
    if (status < 0)
        handle_failure(agent, status, &error);
    else
        handle_success(agent, &changes, &result, started_at);
    /* The controller evicts Pods on a count of 0, which must not precede the end of an exemption.
     */
    if (exemptions != drain_setup_hash_exemptions(agent, &changes))
        drainer_expire_counts(&agent->drainer);
    if (agent->health_monitor)
        health_monitor_record_changes(agent->health_monitor, &changes);
    agent->sync_listener.function(agent->sync_listener.context, &changes);
    if (agent->api_source)
        refresh_node_cache(agent, plans.has_new_shifts && !is_first);
    plan_update_release(&plans);
    cluster_release_changes(agent->cluster, &changes);
    if (result.was_full_sync[IPV4] || result.was_full_sync[IPV6])
        malloc_trim(0);
}

static void attempt_sync(struct agent *agent, bool may_defer) {
    usec now = get_monotonic_time();
    update_active_shifts(agent);
    bool is_waiting_for_api = agent->api_source && agent->sync.phase == SYNC_WAITING_FOR_SOURCE;
    struct sync_conditions conditions = {
        .is_source_ready = !is_waiting_for_api ||
                           api_source_is_ready(agent->api_source, shift_needs_node_zones(agent)),
        .is_urgent = !may_defer || agent->dataplane.tables[IPV4].needs_full_sync ||
                     drain_setup_hash_exemptions(agent, &agent->cluster->pending_changes) != 0 ||
                     router_has_urgent_change(&agent->router, &agent->routing_inputs,
                                              &agent->cluster->pending_changes),
        .now = now,
        .earliest_start = pacer_get_deadline(&agent->pacer, now)};
    switch (sync_state_begin(&agent->sync, conditions)) {
    case SYNC_RUN:
        log_filter_reset(&agent->deferral_filter);
        run_pipeline(agent, now);
        break;
    case SYNC_DEFER:
        log_once(&agent->deferral_filter, LOG_DEBUG,
                 "deferring changes until %.0f ms after the last commit, so that other programs "
                 "can read the ruleset",
                 usec_to_seconds(agent->pacer.gap) * 1000);
        timer_start_at(&agent->sync_timer, conditions.earliest_start);
        break;
    case SYNC_WAIT:
        break;
    }
    drain_setup_update(agent);
}

static void on_sync_due(void *agent) {
    attempt_sync(agent, true);
}

void sync_run_pending(struct agent *agent) {
    if (agent->sync.request == SYNC_NOT_REQUESTED)
        return;
    timer_stop(&agent->sync_timer);
    attempt_sync(agent, false);
}

void sync_open(struct agent *agent) {
    timer_open(&agent->sync_timer, on_sync_due, agent);
    timer_set_highest_priority(&agent->sync_timer);
    timer_open(&agent->drain_timer, sync_request, agent);
    timer_open_wall(&agent->expiry_timer, sync_request, agent);
}

void sync_close(struct agent *agent) {
    timer_close(&agent->sync_timer);
    timer_close(&agent->expiry_timer);
    timer_close(&agent->drain_timer);
}
