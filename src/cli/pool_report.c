/* The state of a drain as JSON, and what to do about its blocker. */
#include "cli/pool.h"

#include "pool/blocker.h"

#include <stdio.h>
#include <sys/param.h>

static const struct blocker_advice {
    const char *remedy;
    const char *flag; /* the flag that accepts the blocker, or NULL */
} blocker_advice[BLOCKER_REASON_COUNT] = {
    [BLOCKER_FAILED_CONNECTS] = {.remedy = "fix the Pods on the remaining nodes"},
    [BLOCKER_ZONE_SHIFT] = {.remedy = "wait for the end of the shift (zoneproxy shift list)"},
    [BLOCKER_NO_REMAINING_NODES] = {.remedy = "add or uncordon a node outside the pool"},
    [BLOCKER_OUTDATED_AGENTS] = {.remedy = "upgrade the agents", .flag = "--steps 100"},
    [BLOCKER_SEVERAL_BUDGETS] = {.remedy = "leave the Pod under one PodDisruptionBudget"},
    [BLOCKER_UNMANAGED_POD] = {.remedy = "move the Pod", .flag = "--evict-unmanaged-pods"},
    [BLOCKER_LOCAL_STORAGE] = {.remedy = "move the Pod", .flag = "--delete-emptydir-data"},
    [BLOCKER_SINGLE_REPLICA] = {.remedy = "add a replica", .flag = "--evict-single-replicas"},
    [BLOCKER_BUDGET] = {.remedy = "add a replica or relax the budget", .flag = "--surge"},
    [BLOCKER_NEW_PODS] = {.remedy = "make sure that no Pod is pinned to the node"},
    [BLOCKER_REPLACEMENTS] = {.remedy = "find out why the new Pods are not ready"},
    [BLOCKER_EVICTING] = {.remedy = "remove what refuses the eviction"},
    [BLOCKER_TERMINATING] = {.remedy = "check the Pod's node and finalizers"},
    [BLOCKER_LISTS_PENDING] = {.remedy = "apply deploy/controller-rbac.yaml if this lasts"},
    [BLOCKER_CORDONS_PENDING] = {.remedy = "check the controller's log"},
    [BLOCKER_SHIFT_PENDING] = {.remedy = "check the unconfirmed nodes (zoneproxy shift list)"},
};

char *pool_build_advice(const struct pool_drain *drain) {
    const char *name = drain->object.key;
    enum blocker_reason reason = blocker_parse_reason(drain->status.blocker_reason);
    if (!drain_is_active(drain) || !drain_has_current_status(drain))
        return nullptr;
    if (reason == BLOCKER_NO_MATCHING_NODES || reason == BLOCKER_INVALID_SELECTOR)
        return format_string("check the selector; to give up: zoneproxy pool rollback %s", name);
    const struct blocker_advice *advice = &blocker_advice[reason];
    const char *flag = advice->flag;
    /* Only the controller knows whether the workload can surge, and its message says so. */
    if (reason == BLOCKER_BUDGET && !strstr(drain->status.blocker_message, flag))
        flag = nullptr;
    bool is_paused = drain->status.phase == PHASE_PAUSED;
    /* Every step has unconfirmed nodes for a moment, so this waits for the pause. */
    if (reason == BLOCKER_SHIFT_PENDING && is_paused &&
        strstr(drain->status.blocker_message, "--max-unconfirmed"))
        flag = "--max-unconfirmed COUNT";
    byte_vector text = {};
    if (advice->remedy && (is_paused || flag || drain->status.phase == PHASE_PENDING))
        append_string(&text, "%s%s", advice->remedy, is_paused ? ", then " : "");
    if (is_paused)
        append_string(&text, "zoneproxy pool resume %s", name);
    if (flag)
        append_string(&text, "; or zoneproxy pool resume %s %s", name, flag);
    if (is_paused)
        append_string(&text, "; or zoneproxy pool rollback %s", name);
    return text.items;
}

static void add_blocker(const struct pool_drain *drain, usec now, json_object *description) {
    const struct pool_status *status = &drain->status;
    if (!status->blocker_reason)
        return;
    document_set_string(description, "blocker.reason", status->blocker_reason);
    document_set_string(description, "blocker.message", status->blocker_message);
    if (!status->blocked_since)
        return;
    document_set_string(description, "blocker.since",
                        timestamp_to_string(status->blocked_since).text);
    document_set_number(description, "blocker.ageSeconds",
                        MAX(now - status->blocked_since, 0) / SECOND);
}

void pool_add_controller_presence(struct pool_session *session, json_object *description) {
    enum controller_presence presence = shift_get_controller_presence(&session->base);
    if (presence != PRESENCE_UNKNOWN)
        document_set_bool(description, "controllerRunning", presence == PRESENCE_RUNNING);
}

json_object *pool_describe_drain(struct pool_session *session, const struct pool_drain *drain) {
    const struct pool_status *status = &drain->status;
    usec now = api_get_server_time(&session->base.api);
    json_object *description = check_allocation(json_object_new_object());
    document_set_string(description, "name", drain->object.key);
    document_set_string(description, "selector", drain->spec.node_selector);
    document_set_string(description, "action", pool_action_names[drain->spec.action]);
    document_set_string(description, "phase", pool_phase_names[status->phase]);
    if (status->phase == PHASE_PAUSED)
        document_set_string(description, "resumePhase", pool_phase_names[status->resume_phase]);
    document_set_bool(description, "statusCurrent", drain_has_current_status(drain));
    pool_add_controller_presence(session, description);
    document_set_number(description, "trafficPercent", status->traffic_percent);
    document_set_number(description, "drainedNodeCount", status->drained_nodes.count);
    document_set_number(description, "totalNodes", status->total_nodes);
    document_set_number(description, "finishedBatches", status->finished_batches);
    document_set_number(description, "totalBatches", status->total_batches);
    if (status->batch.nodes.count) {
        document_set(description, "batch.nodes", document_from_strings(&status->batch.nodes));
        document_set_number(description, "batch.remainingPods", status->batch.remaining_pods);
    }
    if (status->soak_end)
        document_set_string(description, "soakEndsAt", timestamp_to_string(status->soak_end).text);
    document_set_number(description, "remainingSeconds",
                        round_up_to_seconds(pool_drain_estimate_remaining_time(drain, now)));
    add_blocker(drain, now, description);
    AUTO_FREE char *advice = pool_build_advice(drain);
    if (advice)
        document_set_string(description, "next", advice);
    AUTO_FREE char *shift_name = pool_drain_build_shift_name(drain->object.key);
    const struct shift *shift = pool_session_find_shift(session, shift_name);
    if (shift)
        document_set(description, "shift", shift_to_json(&session->base, shift));
    return description;
}

void pool_warn_of_missing_controller(struct pool_session *session, const char *consequence) {
    const char *cause = shift_describe_missing_controller(&session->base);
    fflush(stdout);
    if (cause)
        log_warning("%s; without one, %s", cause, consequence);
}
