#include "migration/takeover_monitor.h"

#include "base/event_log.h"
#include "migration/takeover.h"

/* A process's exit sends no notification, and nftables notifications can be lost. */
constexpr usec POLL_PERIOD = SECOND;
/* Rules in iptables-legacy do not show in nftables, so the processes are also scanned periodically.
 */
constexpr usec SCAN_PERIOD = 10 * SECOND;

static void remove_rules(struct takeover_monitor *monitor) {
    struct error error;
    if (takeover_check_calico(monitor->socket, &error) < 0)
        log_warning("%s", error.message);
    if (takeover_remove_rules(monitor->socket, &error) < 0) {
        monitor->failure_count++;
        log_warning("cannot remove kube-proxy's rules, and will try again: %s", error.message);
        timer_start_after(&monitor->timer,
                          backoff_next(&monitor->backoff, MINUTE, get_monotonic_time()));
        return;
    }
    monitor->state = TAKEOVER_COMPLETE;
    if (kube_proxy_check_legacy_rules(&error) < 0)
        log_error("%s", error.message);
}

static void poll_kube_proxy(void *context) {
    struct takeover_monitor *monitor = context;
    timer_start_after(&monitor->timer, POLL_PERIOD);
    bool has_rules = takeover_has_kube_proxy_rules(monitor->socket);
    bool was_running = monitor->state == TAKEOVER_BLOCKED;
    int pid = 0;
    if (has_rules || was_running || get_monotonic_time() - monitor->last_scan_time >= SCAN_PERIOD) {
        pid = kube_proxy_find_process();
        monitor->last_scan_time = get_monotonic_time();
    }
    if (pid && !was_running)
        event_log_append(
            LOG_ERR, "kube-proxy",
            "kube-proxy (process %d) runs beside this agent; no shift is confirmed until "
            "one of them stops",
            pid);
    if (!pid && was_running)
        event_log_append(LOG_INFO, "kube-proxy", "kube-proxy has stopped");
    monitor->kube_proxy_pid = pid;
    if (pid)
        monitor->state = TAKEOVER_BLOCKED;
    else if (has_rules || was_running)
        monitor->state = TAKEOVER_REMOVING;
    if (monitor->state == TAKEOVER_REMOVING)
        remove_rules(monitor);
}

void takeover_monitor_start(struct takeover_monitor *monitor, struct mnl_socket *socket) {
    *monitor = (struct takeover_monitor){
        .socket = socket, .last_scan_time = get_monotonic_time(), .state = TAKEOVER_REMOVING};
    timer_open(&monitor->timer, poll_kube_proxy, monitor);
    poll_kube_proxy(monitor);
}

void takeover_monitor_stop(struct takeover_monitor *monitor) {
    timer_close(&monitor->timer);
}
