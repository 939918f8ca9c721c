/* The health port is open to the network, so the reply has no comment and no evidence. */
#include "server/findings_report.h"

#include "server/reply.h"
#include "server/status.h"
#include "survey/findings.h"
#include "version.h"

/* For a shift that lasts until its zone recovers. */
#define DISTANT_EXPIRY "2200-01-01T00:00:00Z"

/* Sorts `names`, so that agents keep the same ones at the limit, and frees them. */
static void add_names(json_object *findings, enum finding_kind kind, string_vector *names) {
    strings_sort(names);
    FOR_EACH(name, *names)
        findings_add_string(findings, kind, *name);
    strings_release(names);
}

static void add_settings(json_object *findings, const struct agent_status *agent) {
    if (agent->config->is_zone_aware_by_default)
        findings_add_string(findings, FINDING_SETTING, SETTING_ZONE_AWARE);
    if (!agent->config->gates.allow_external_ips)
        findings_add_string(findings, FINDING_SETTING, SETTING_NO_EXTERNAL_IPS);
    if (!agent->dataplane->enabled[IPV6])
        findings_add_string(findings, FINDING_SETTING, SETTING_NO_IPV6);
    if (agent->has_committed && !agent->health_monitor)
        findings_add_string(findings, FINDING_SETTING, SETTING_NO_DETECTION);
}

static void add_sync_problems(json_object *findings, const struct agent_status *agent) {
    if (!agent->has_committed)
        findings_add_string(findings, FINDING_BEHIND, "no sync yet");
    else if (!agent->is_in_sync)
        findings_add_string(findings, FINDING_BEHIND, "the kernel refuses changes");
    else if (!agent->is_keeping_up)
        findings_add_string(findings, FINDING_BEHIND, "a change has waited for two sync periods");
    if (agent->is_kube_proxy_running)
        findings_add_string(findings, FINDING_BEHIND, "kube-proxy runs beside the agent");
    if (!strings_equal(status_describe_source(agent), HEALTHY_SOURCE)) {
        AUTO_FREE char *cause = format_string("source: %s", status_describe_source(agent));
        findings_add_string(findings, FINDING_BEHIND, cause);
    }
}

/* Each agent detects a zone at its own time. Without that time, their findings are equal. */
static json_object *describe_own_shift(const struct shift *shift) {
    json_object *object = check_allocation(json_object_new_object());
    bool has_creation_time = shift->origin == FROM_THIS_NODE && shift->created != INT64_MAX;
    document_set_string(object, "metadata.name", shift->object.key);
    document_set_string(object, "metadata.creationTimestamp",
                        timestamp_to_string(has_creation_time ? shift->created * SECOND : 0).text);
    document_set_string(object, "spec.type", shift_type_to_string(shift->type));
    AUTO(strings_release) string_vector node_names = {};
    shift_node_names(shift, &node_names);
    if (shift->zone)
        document_set_string(object, "spec.zone", shift->zone->name);
    else
        document_set(object, "spec.nodes", document_from_strings(&node_names));
    document_set_string(object, "spec.expiresAt",
                        shift->expires == NEVER ? DISTANT_EXPIRY
                                                : timestamp_to_string(shift->expires).text);
    document_set_number(object, "spec.minRemainingPercent", shift->min_remaining_percent);
    if (shift->return_window)
        document_set_number(object, "spec.returnSeconds", shift->return_window / SECOND);
    if (shift_is_partial(shift))
        document_set_number(object,
                            shift->amount.extent == EXTENT_PERCENT ? "spec.percent"
                                                                   : "spec.maxSharePercent",
                            shift->amount.percent);
    return object;
}

static void add_own_shifts(json_object *findings, const struct agent_status *agent) {
    FOR_EACH_OBJECT(shift, shift, agent->cluster, KIND_SHIFT)
        if (shift->origin != FROM_CLUSTER && shifts_find(agent->shifts, shift->object.key))
            findings_add(findings, FINDING_OWN_SHIFT, describe_own_shift(shift));
}

static void add_monitor_findings(json_object *findings, const struct health_monitor *monitor) {
    if (monitor->detector.suppression != SUPPRESSION_NONE)
        findings_add_string(findings, FINDING_SUPPRESSION,
                            suppression_to_string(monitor->detector.suppression));
    FOR_EACH(zone, monitor->detector.zones) {
        if ((*zone)->state == ZONE_HEALTHY)
            continue;
        json_object *subject = check_allocation(json_object_new_object());
        document_set_string(subject, "zone", (*zone)->name);
        document_set_string(subject, "state", zone_state_to_string((*zone)->state));
        findings_add(findings, FINDING_UNHEALTHY_ZONE, subject);
    }
    string_vector names = {};
    FOR_EACH(name, monitor->unmonitored)
        PUSH(names, copy_string(*name));
    add_names(findings, FINDING_UNMONITORED_NODE, &names);
}

static void add_health(json_object *findings, const struct health *health) {
    string_vector names = {};
    FOR_EACH_HASHED(node, health->nodes)
        if (node->state != NODE_REACHABLE)
            PUSH(names, copy_string(node->name));
    add_names(findings, FINDING_UNREACHABLE_NODE, &names);
    FOR_EACH_HASHED(service, health->ejections.services) {
        FOR_EACH(backend, service->backends) {
            json_object *subject = check_allocation(json_object_new_object());
            document_set_string(subject, "service", service->service_key);
            document_set_string(subject, "port", backend->port_name);
            document_set_string(subject, "address", address_to_string(&backend->address).text);
            document_set_number(subject, "targetPort", backend->port);
            findings_add(findings,
                         backend->port == SUSPECTED_PORT ? FINDING_SUSPECT : FINDING_EJECTION,
                         subject);
        }
    }
}

static char *build_report(const struct agent_status *agent) {
    json_object *findings = check_allocation(json_object_new_object());
    findings_add_string(findings, FINDING_VERSION, VERSION);
    add_settings(findings, agent);
    add_sync_problems(findings, agent);
    add_own_shifts(findings, agent);
    if (agent->health_monitor)
        add_monitor_findings(findings, agent->health_monitor);
    add_health(findings, agent->health);
    struct affected_services services = status_list_affected_services(agent->router);
    add_names(findings, FINDING_FALLBACK, &services.fallbacks);
    add_names(findings, FINDING_SKIP, &services.skips);
    add_names(findings, FINDING_REFUSED_SERVICE, &services.refused);

    AUTO_JSON json_object *body = check_allocation(json_object_new_object());
    document_set_string(body, "node", agent->config->node_name);
    if (agent->last_synced_at)
        document_set_number(body, "secondsSinceSync",
                            (get_wall_time() - agent->last_synced_at) / SECOND);
    document_set(body, "findings", findings);
    return copy_string(document_to_json(body));
}

void findings_report_handle_request(struct findings_cache *cache, const struct agent_status *agent,
                                    usec now, struct http_reply *reply) {
    if (now >= cache->expiry_time) {
        replace_string(&cache->body, build_report(agent));
        cache->expiry_time = now + FINDINGS_CACHE_DURATION;
    }
    reply_set_json_text(reply, 200, cache->body);
}

void findings_cache_release(struct findings_cache *cache) {
    free(cache->body);
    *cache = (struct findings_cache){};
}
