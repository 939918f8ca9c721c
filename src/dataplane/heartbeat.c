/* The heartbeat is a loopback datagram that a rule records and drops. A periodic commit would
 * restart every dump of the ruleset that takes longer than the period. */
#include "dataplane/heartbeat.h"

#include "dataplane/inventory.h"
#include "dataplane/standby.h"

#include <unistd.h>

constexpr usec HEARTBEAT_PERIOD = SECOND;
constexpr uint16_t DISCARD_PORT = 9;
/* The kernel validates the verdict maps once for each hook and priority, so the standby hooks add
 * about 80 ns for each frontend to a commit. A larger table has them only while no agent serves. */
constexpr size_t STANDBY_FRONTEND_LIMIT = 2000;

/* Returns -EPERM if the heartbeat rule saw the datagram, as its drop verdict fails the send. */
static int send_heartbeat(const struct heartbeat *heartbeat) {
    enum family family = heartbeat->table->family;
    struct address loopback = family == IPV4
                                  ? address_from_wire(IPV4, &(uint32_t){htonl(INADDR_LOOPBACK)})
                                  : address_from_wire(IPV6, &in6addr_loopback);
    struct sockaddr_storage destination;
    socklen_t size = address_to_socket(&loopback, DISCARD_PORT, &destination);
    ssize_t sent = sendto(heartbeat->socket, "", 0, 0, (struct sockaddr *)&destination, size);
    return sent < 0 ? -errno : 0;
}

static int commit_standby(struct heartbeat *heartbeat, bool enabled, bool clears_heartbeat,
                          struct error *error) {
    struct batch batch = batch_new(heartbeat->table->family);
    if (enabled != heartbeat->standby_enabled) {
        standby_disable(&batch);
        if (enabled)
            standby_enable(&batch);
    }
    if (clears_heartbeat)
        batch_put_named(&batch, SECTION_TEARDOWN, NFT_MSG_DELSETELEM, 0, NFTA_SET_ELEM_LIST_SET,
                        set_schemas[SET_HEARTBEAT].name);
    int result = batch_commit(heartbeat->netlink, &batch, error);
    if (result == 0)
        heartbeat->standby_enabled = enabled;
    return result;
}

static void on_heartbeat_due(void *context) {
    struct heartbeat *heartbeat = context;
    const struct table *table = heartbeat->table;
    timer_start_after(&heartbeat->timer, HEARTBEAT_PERIOD);
    int result = send_heartbeat(heartbeat);
    if (table->needs_full_sync)
        return;

    struct error error;
    bool enabled = result == -EPERM && HASH_COUNT(table->frontends) <= STANDBY_FRONTEND_LIMIT;
    if (enabled != heartbeat->standby_enabled) {
        /* This fails if another program has changed the table, and then a repair follows. */
        if (commit_standby(heartbeat, enabled, false, &error) < 0)
            log_debug("cannot change the standby rules: %s", error.message);
    } else if (result == 0 && table->frontends) {
        log_once(&heartbeat->bypass_filter, LOG_WARNING,
                 "%s datagrams to localhost bypass connection tracking; if this agent is "
                 "killed, run zoneproxy cleanup before starting kube-proxy",
                 family_to_string(table->family));
    }
}

void heartbeat_adopt_table(struct heartbeat *heartbeat, bool takes_precedence) {
    int rule_count = inventory_get_chain_use(heartbeat->netlink, heartbeat->table->family,
                                             TABLE_NAME, OUTPUT_STANDBY_CHAIN);
    if (rule_count < 0)
        return;
    heartbeat->standby_enabled = rule_count > 0;
    struct error error;
    int result = commit_standby(heartbeat, true, false, &error);
    if (result == 0 && takes_precedence)
        on_heartbeat_due(heartbeat);
}

void heartbeat_restart(struct heartbeat *heartbeat) {
    heartbeat->standby_enabled = true;
    send_heartbeat(heartbeat);
    timer_start_within(&heartbeat->timer, HEARTBEAT_PERIOD);
}

void heartbeat_stop(struct heartbeat *heartbeat) {
    if (timer_is_running(&heartbeat->timer)) {
        struct error error;
        if (commit_standby(heartbeat, true, true, &error) < 0)
            log_warning("cannot move the rules behind kube-proxy's priority: %s", error.message);
    }
    timer_stop(&heartbeat->timer);
}

void heartbeat_open(struct heartbeat *heartbeat, const struct table *table,
                    struct mnl_socket *netlink) {
    *heartbeat = (struct heartbeat){.netlink = netlink, .table = table};
    heartbeat->socket =
        socket(family_get_number(table->family), SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    setsockopt(heartbeat->socket, SOL_SOCKET, SO_PRIORITY, &HEARTBEAT_PRIORITY,
               sizeof(HEARTBEAT_PRIORITY));
    timer_open(&heartbeat->timer, on_heartbeat_due, heartbeat);
}

void heartbeat_close(struct heartbeat *heartbeat) {
    timer_close(&heartbeat->timer);
    if (heartbeat->socket >= 0)
        close(heartbeat->socket);
}
