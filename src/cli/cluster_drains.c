#include "cli/cluster_drains.h"

#include "pool/pool_drain.h"

typedef void drain_visitor(void *context, const char *name, const struct pool_drain *drain);

/* Returns false, and records why, if the drains are unknown. */
static bool visit_drains(struct cluster_session *session, drain_visitor *visit, void *context) {
    AUTO_FREE char *path = kind_info_build_path(&pool_drain_kind, nullptr);
    AUTO_JSON json_object *list = nullptr;
    struct error error;
    int status = api_call(&session->shifts.api, "GET", path, nullptr, &list, &error);
    if (!api_succeeded(status) && status != 404) {
        cluster_session_add_unknown(session, "the NodePoolDrains: %s", error.message);
        return false;
    }
    FOR_EACH_ITEM(item, document_get(list, "items")) {
        AUTO(pool_drain_release) struct pool_drain drain = {};
        pool_drain_decode(&drain, item);
        visit(context, document_get_string(item, "metadata.name"), &drain);
    }
    return true;
}

static void add_unfinished_drain(void *entries, const char *name, const struct pool_drain *drain) {
    const struct pool_status *status = &drain->status;
    if (pool_phase_is_final(status->phase) && status->observed_generation == drain->generation)
        return;
    json_object *entry = check_allocation(json_object_new_object());
    document_set_string(entry, "name", name);
    document_set_string(entry, "nodeSelector", drain->spec.node_selector);
    document_set_string(entry, "action", pool_action_names[drain->spec.action]);
    document_set_string(entry, "phase", pool_phase_names[status->phase]);
    document_set_number(entry, "trafficPercent", status->traffic_percent);
    document_set_number(entry, "drainedNodes", status->drained_nodes.count);
    document_set_number(entry, "totalNodes", status->total_nodes);
    if (status->blocker_reason) {
        document_set_string(entry, "blocker.reason", status->blocker_reason);
        document_set_string(entry, "blocker.message", status->blocker_message);
    }
    json_object_array_add(entries, entry);
}

void cluster_drains_add_status(struct cluster_session *session, json_object *status) {
    AUTO_JSON json_object *entries = check_allocation(json_object_new_array());
    if (visit_drains(session, add_unfinished_drain, entries))
        document_set(status, "poolDrains", TAKE(entries));
}

void cluster_drains_print(json_object *status) {
    /* Only the controller writes a drain's status, and renews its shift. */
    bool is_stale = !document_get_bool(status, "controllerRunning");
    FOR_EACH_ITEM(drain, document_get(status, "poolDrains")) {
        AUTO(bytes_release) byte_vector line = {};
        append_string(&line, "NodePoolDrain %s (%s) %s %s", document_get_string(drain, "name"),
                      document_get_string(drain, "nodeSelector"), is_stale ? "was last" : "is",
                      document_get_string(drain, "phase"));
        if (document_get_number(drain, "totalNodes"))
            append_string(&line, ": traffic step %s%%, %s of %s nodes drained",
                          document_get_string(drain, "trafficPercent"),
                          document_get_string(drain, "drainedNodes"),
                          document_get_string(drain, "totalNodes"));
        json_object *blocker = document_get(drain, "blocker");
        if (blocker)
            append_string(&line, "; %s: %s", document_get_string(blocker, "reason"),
                          document_get_string(blocker, "message"));
        print_coloured(blocker || is_stale ? COLOUR_YELLOW : COLOUR_DEFAULT, "%s", line.items);
    }
}

static void add_creation(void *timeline, const char *name, const struct pool_drain *drain) {
    AUTO_FREE char *message =
        format_string("drain of the nodes with %s", drain->spec.node_selector);
    timeline_add(timeline, &(struct timeline_step){.time = drain->created,
                                                   .stage = STAGE_REQUEST,
                                                   .source = SOURCE_ZONEPROXY,
                                                   .kind = pool_drain_kind.name,
                                                   .name = name,
                                                   .reason = "Created",
                                                   .message = message});
}

void cluster_drains_add_steps(struct cluster_session *session, struct timeline *timeline) {
    visit_drains(session, add_creation, timeline);
}
