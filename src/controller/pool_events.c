#include "controller/pool_events.h"

constexpr size_t DISPLAYED_NAME_LIMIT = 10;

/* Takes ownership of `message`. */
static void post_event(struct event_poster *poster, const struct pool_drain *drain,
                       const char *reason, char *message) {
    log_info("drain %s: %s: %s", drain->object.key, reason, message);
    event_poster_add(poster, &(struct event){.object = {.info = &pool_drain_kind,
                                                        .name = drain->object.key,
                                                        .uid = drain->uid},
                                             .reason = reason,
                                             .is_warning = drain->status.phase == PHASE_PAUSED,
                                             .subject = drain->version,
                                             .message = message});
    free(message);
}

static char *describe_phase(const struct pool_drain *drain) {
    const struct pool_status *status = &drain->status;
    if (status->phase == PHASE_PAUSED)
        return format_string("%s: %s %u%% of the traffic stays moved.", status->blocker_reason,
                             status->blocker_message, status->traffic_percent);
    return format_string("%u of %u nodes that match %s are drained.", status->drained_nodes.count,
                         status->total_nodes, drain->spec.node_selector);
}

void pool_events_post(struct event_poster *poster, const struct pool_drain *drain,
                      const struct pool_status *previous) {
    const struct pool_status *status = &drain->status;
    if (status->phase != previous->phase ||
        (status->phase == PHASE_PAUSED && status->blocked_since != previous->blocked_since))
        post_event(poster, drain, pool_phase_names[status->phase], describe_phase(drain));
    if (status->traffic_percent > previous->traffic_percent)
        post_event(poster, drain, "TrafficMoved",
                   format_string("%u%% of the pool's new connections go elsewhere.",
                                 status->traffic_percent));
    if (status->batch.nodes.count && status->batch.start_time != previous->batch.start_time) {
        AUTO_FREE char *names = strings_abbreviate(&status->batch.nodes, DISPLAYED_NAME_LIMIT);
        post_event(
            poster, drain, "BatchStarted",
            format_string("Batch %u of %u evicts %u %s from %s.", status->finished_batches + 1,
                          status->total_batches, status->batch.remaining_pods,
                          select_plural(status->batch.remaining_pods, "Pod", "Pods"), names));
    }
}
