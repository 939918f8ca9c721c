#include "agent/sync_report.h"

#include "agent/events.h"
#include "base/event_log.h"
#include "decode/kinds.h"

#include <inttypes.h>

static void report_shift(const struct active_shift *active) {
    struct time_string end =
        timestamp_to_string(active->strength < 100 ? active->ends_at : active->next_step_at);
    AUTO_FREE char *amount = shift_amount_to_string(active->amount);
    if (active->strength < 100)
        event_log_append(LOG_INFO, "shift", "shift %s has expired: traffic returns to %s until %s",
                         active->name, active->target, end.text);
    else if (active_shift_is_partial(active))
        event_log_append(LOG_INFO, "shift",
                         "shift %s applies: reducing traffic to %s (%s) until %s", active->name,
                         active->target, amount, end.text);
    else
        event_log_append(LOG_INFO, "shift", "shift %s applies: excluding %s until %s", active->name,
                         active->target, active->ends_at == NEVER ? "it recovers" : end.text);
}

void report_shift_changes(const shift_set *before, const shift_set *after) {
    FOR_EACH(old, *before)
        if (!shifts_find(after, old->name))
            event_log_append(LOG_INFO, "shift", "shift %s no longer applies: %s %s back in use",
                             old->name, old->target, select_plural(old->target_count, "is", "are"));
    FOR_EACH(new, *after) {
        const struct active_shift *old = shifts_find(before, new->name);
        /* Its renewals would displace the other events. */
        bool is_lease = strings_equal(new->shift->source, POOL_DRAIN_SOURCE);
        if (!old || old->fingerprint != new->fingerprint ||
            (old->ends_at != new->ends_at && !is_lease))
            report_shift(new);
    }
}

static void report_refusal(struct agent *agent, const struct service_refusal *refusal) {
    const char *key = refusal->service->object.key;
    AUTO_FREE char *message =
        format_string("refusing Service %s: %s; %s", key, refusal->reason,
                      refusal->keeps_previous_plan ? "its last accepted version stays in use"
                                                   : "it is not served");
    event_log_append(LOG_ERR, "agent", "%s", message);
    agent_post_event(agent, (struct event){.object = {.kind = KIND_SERVICE, .name = key},
                                           .reason = "ServiceTooLarge",
                                           .is_warning = true,
                                           .subject = key,
                                           .message = message});
}

void report_plans(struct agent *agent, const struct plan_update *plans) {
    constexpr uint32_t conflict_log_limit = 100;
    uint32_t logged_count =
        plans->conflicts.count < conflict_log_limit ? plans->conflicts.count : conflict_log_limit;
    FOR_EACH_IN(conflict, plans->conflicts.items, logged_count) {
        AUTO_FREE char *frontend = frontend_to_string(&conflict->winner->frontend);
        log_warning("the Services %s and %s both claim %s; the first has it",
                    route_get_service_key(conflict->winner), route_get_service_key(conflict->loser),
                    frontend);
    }
    if (plans->conflicts.count > logged_count)
        log_warning("%u more %s to several Services", plans->conflicts.count - logged_count,
                    select_plural(plans->conflicts.count - logged_count, "frontend belongs",
                                  "frontends belong"));
    FOR_EACH(refusal, plans->refusals)
        report_refusal(agent, refusal);
    if (agent->router.planner.pool.overflow_count)
        log_once(&agent->zone_limit_filter, LOG_WARNING,
                 "endpoints are in more zones than the limit of %d; those in further zones are "
                 "served and "
                 "shifted, but counted as having no zone",
                 ZONE_LIMIT);
    else
        log_filter_reset(&agent->zone_limit_filter);
}

void report_sync(struct agent *agent, const struct cluster_changes *changes,
                 const struct commit_result *result, usec duration) {
    usec now = get_wall_time();
    agent->last_synced_at = now;
    FOR_EACH_FAMILY(family) {
        struct sync_statistics *statistics = &agent->statistics[family];
        histogram_observe(&statistics->all, duration);
        histogram_observe(result->was_full_sync[family] ? &statistics->full : &statistics->partial,
                          duration);
    }
    FOR_EACH(trigger, changes->triggers)
        histogram_observe(&agent->statistics[trigger->family].programming,
                          now > trigger->time ? now - trigger->time : 0);
    log_debug("synced %u changed %s in %.2f ms", changes->services.count,
              select_plural(changes->services.count, "Service", "Services"),
              usec_to_seconds(duration) * 1000);
}

void report_first_sync(const struct agent *agent, usec duration) {
    struct routing_stats stats = router_get_stats(&agent->router);
    const struct node *self = agent->cluster->self;
    event_log_append(LOG_INFO, "agent",
                     "serving %" PRId64 " Service %s with %" PRId64 " %s; the rules took %.1f ms",
                     stats.ports, select_plural((size_t)stats.ports, "port", "ports"),
                     stats.endpoints_in_use,
                     select_plural((size_t)stats.endpoints_in_use, "endpoint", "endpoints"),
                     usec_to_seconds(duration) * 1000);
    if (!agent->api_source)
        return;
    if (!api_source_has_lists(agent->api_source))
        event_log_append(LOG_WARNING, "api",
                         "the API server does not answer, so these rules come from the snapshot");
    if (!self->info.addresses.count)
        log_warning("the Node %s %s, so NodePorts wait for it; check --hostname-override",
                    agent->config->node_name, self->has_info ? "has no address" : "is unknown");
}
