#include "server/outage_report.h"

#include "server/reply.h"

/* Keeps the reply within the controller's limit. */
constexpr size_t NAME_BYTE_LIMIT = 200 << 10;

/* Omits the nodes of `unreachable_zone`, which may be NULL. */
static void list_unreachable_nodes(const struct agent_status *agent,
                                   const struct zone *unreachable_zone, string_vector *names) {
    if (!agent->health->unreachable_count)
        return;
    size_t byte_count = 0;
    FOR_EACH_HASHED(entry, agent->health->nodes) {
        if (entry->state == NODE_REACHABLE)
            continue;
        const struct node *node = cluster_find(agent->cluster, KIND_NODE, entry->name);
        if (unreachable_zone && node && node->info.zone == unreachable_zone)
            continue;
        byte_count += strlen(entry->name) + strlen("\"\",");
        if (byte_count > NAME_BYTE_LIMIT)
            return;
        PUSH(*names, copy_string(entry->name));
    }
}

/* This port is open to the network, so the reply has nothing but names. */
void outage_report_handle_request(const struct agent_status *agent, struct http_reply *reply) {
    AUTO_JSON json_object *body = check_allocation(json_object_new_object());
    document_set_string(body, "node", agent->config->node_name);
    const struct shift *shift = cluster_find(agent->cluster, KIND_SHIFT, DETECTED_SHIFT_NAME);
    const struct zone *unreachable_zone = nullptr;
    if (shift && shift->zone && agent->health_monitor) {
        if (agent->health_monitor->detector.shifted_zone_state == ZONE_UNREACHABLE)
            unreachable_zone = shift->zone;
        document_set_string(body, unreachable_zone ? "unreachableZone" : "degradedZone",
                            shift->zone->name);
    }
    AUTO(strings_release) string_vector names = {};
    list_unreachable_nodes(agent, unreachable_zone, &names);
    document_set(body, "unreachableNodes", document_from_strings(&names));
    reply_set_json(reply, 200, body);
}
