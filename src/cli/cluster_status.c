/* Collects the result of `status --cluster`. */
#include "cli/cluster_drains.h"
#include "cli/cluster_findings.h"
#include "cli/cluster_queries.h"
#include "cli/cluster_status_output.h"
#include "cli/outages.h"

static int compare_zones(const void *a, const void *b) {
    return strcmp(document_get_string(*(json_object *const *)a, "zone"),
                  document_get_string(*(json_object *const *)b, "zone"));
}

static void add_zone(json_object *status, const struct shift_session *session,
                     const struct zone *zone) {
    int64_t node_count = 0, ready_count = 0, cordoned_count = 0, shifted_count = 0;
    FOR_EACH_OBJECT(node, node, session->cluster, KIND_NODE) {
        if (!node->is_listed || node->info.zone != zone)
            continue;
        node_count++;
        if (node->info.is_ready)
            ready_count++;
        if (node->info.unschedulable || node->info.tainted_by_us)
            cordoned_count++;
        if (shifts_cover(&session->active_shifts, node, zone))
            shifted_count++;
    }
    if (!node_count)
        return;
    json_object *entry = document_append(status, "zones");
    document_set_string(entry, "zone", zone ? zone->name : "");
    document_set_number(entry, "nodes", node_count);
    document_set_number(entry, "ready", ready_count);
    document_set_number(entry, "cordoned", cordoned_count);
    if (session->listed_kinds & KIND_BIT(KIND_SHIFT))
        document_set_number(entry, "shifted", shifted_count);
}

static void add_nodes(json_object *status, const struct shift_session *session) {
    document_set(status, "zones", json_object_new_array());
    add_zone(status, session, nullptr);
    FOR_EACH_HASHED(zone, session->cluster->zones)
        add_zone(status, session, zone);
    json_object_array_sort(document_get(status, "zones"), compare_zones);
    AUTO(strings_release) string_vector names = {};
    FOR_EACH_OBJECT(node, node, session->cluster, KIND_NODE)
        if (node->is_listed && !node->info.is_ready)
            PUSH(names, copy_string(node->object.key));
    strings_sort(&names);
    document_set(status, "unreadyNodes", document_from_strings(&names));
}

static void add_shifts(json_object *status, struct cluster_session *session) {
    if (session->shifts.listed_kinds & KIND_BIT(KIND_SHIFT))
        document_set(status, "shifts", shift_list_to_json(&session->shifts, nullptr));
    document_set(status, "unpublishedOutages",
                 outages_find_unpublished(&session->shifts, &session->unknowns));
}

static void add_findings(json_object *status, struct cluster_session *session) {
    AUTO_JSON json_object *summary = cluster_findings_read(
        session,
        "the agents' versions, unreachable and unmonitored nodes, ejections and fallbacks");
    enum controller_presence presence = shift_get_controller_presence(&session->shifts);
    if (presence != PRESENCE_UNKNOWN)
        document_set_bool(status, "controllerRunning", presence == PRESENCE_RUNNING);
    if (!summary)
        return;
    json_object_object_del(summary, "nodeDigest");
    for (enum finding_kind kind = 0; kind < FINDING_KIND_COUNT; kind++)
        FOR_EACH_ITEM(entry, summary_get_entries(summary, kind))
            if (document_get(entry, "bitmap"))
                json_object_object_del(entry, "bitmap");
    document_set(status, "agents", TAKE(summary));
}

static json_object *collect_status(struct cluster_session *session) {
    json_object *status = check_allocation(json_object_new_object());
    document_set_string(status, "time", timestamp_to_string(session->shifts.now).text);
    if (cluster_session_read_nodes(session))
        add_nodes(status, &session->shifts);
    add_shifts(status, session);
    cluster_drains_add_status(session, status);
    add_findings(status, session);
    return status;
}

int show_cluster_status(struct inspect_options *inspection) {
    return cluster_session_run(inspection, (struct cluster_query){.collect = collect_status,
                                                                  .print = print_cluster_status});
}
