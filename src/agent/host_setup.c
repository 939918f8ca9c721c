#include "agent/host_setup.h"

#include "check/bridge_netfilter.h"
#include "check/diagnosis.h"

/* A CNI creates its bridge with the first Pod, which can be long after the agent's start. */
constexpr usec BRIDGE_CHECK_PERIOD = 10 * SECOND;

static void check_bridges(void *context) {
    struct agent *agent = context;
    struct error error;
    if (bridge_netfilter_check(agent->config, &error) < 0)
        log_error("%s", error.message);
    else
        timer_start_after(&agent->bridge_timer, BRIDGE_CHECK_PERIOD);
}

static void log_firewall_findings(const struct agent *agent) {
    AUTO_JSON json_object *report = check_allocation(json_object_new_object());
    diagnose_firewall(report, agent->dataplane.socket, agent->config);
    FOR_EACH_ITEM(finding, document_get(report, "checks"))
        if (!strings_equal(document_get_string(finding, "result"), "ok"))
            log_warning("%s", document_get_string(finding, "text"));
}

static void start_firewall(struct agent *agent) {
    struct dataplane *dataplane = &agent->dataplane;
    struct error error;
    if (!follows_iptables_mode(agent->config)) {
        if (firewall_remove_chains(dataplane->socket, &error) < 0)
            log_warning("cannot remove the firewall chains of iptables mode: %s", error.message);
        return;
    }
    firewall_open(&agent->firewall, dataplane->socket,
                  dataplane->tables[IPV4].settings.masquerade_mark);
    FOR_EACH_FAMILY(family)
        agent->firewall.families[family].enabled = dataplane->enabled[family];
    dataplane->drift.handle_notification = firewall_handle_notification;
    dataplane->drift.notification_context = &agent->firewall;
    firewall_update(&agent->firewall, agent->cluster, true);
}

void host_setup_start(struct agent *agent) {
    /* Our firewall chains take the position of kube-proxy's, so they come first. */
    start_firewall(agent);
    takeover_monitor_start(&agent->takeover, agent->dataplane.socket);
    log_firewall_findings(agent);
    timer_open(&agent->bridge_timer, check_bridges, agent);
    check_bridges(agent);
}

void host_setup_update(struct agent *agent, const struct cluster_changes *changes,
                       const struct commit_result *result) {
    /* Notifications are discarded around a full sync. */
    bool was_full_sync = result->was_full_sync[IPV4] || result->was_full_sync[IPV6];
    if (was_full_sync || changes->object_counts[KIND_SERVICE])
        firewall_update(&agent->firewall, agent->cluster, was_full_sync);
}

void host_setup_stop(struct agent *agent) {
    firewall_close(&agent->firewall);
    takeover_monitor_stop(&agent->takeover);
    timer_close(&agent->bridge_timer);
}
