#include "check/diagnosis.h"

#include "base/file.h"
#include "check/bridge_netfilter.h"
#include "dataplane/dataplane.h"
#include "dataplane/raw_tcp.h"
#include "dataplane/trial.h"
#include "migration/takeover.h"
#include "netlink/conntrack_sysctls.h"

#include <sys/utsname.h>
#include <unistd.h>

static bool sysctl_equals(const char *path, const char *value) {
    AUTO_FREE char *text = file_read_value(path);
    return strings_equal(text, value);
}

static void check_kernel(json_object *report, struct mnl_socket *socket,
                         const struct config *config) {
    struct error error;
    struct utsname host;
    uname(&host);
    if (trial_check_features(socket, IPV4, &error) < 0)
        add_finding(report, "kernel", FINDING_PROBLEM, KERNEL_ADVICE ": %s", error.message);
    else if (host_has_ipv6() && trial_check_features(socket, IPV6, &error) < 0)
        add_finding(report, "kernel", has_ipv6_pods(config) ? FINDING_PROBLEM : FINDING_WARNING,
                    "IPv6 Services would not be served: " KERNEL_ADVICE ": %s", error.message);
    else
        add_finding(report, "kernel", FINDING_OK, "Linux %s accepts every kind of rule",
                    host.release);
}

static void check_resets(json_object *report) {
    struct error error;
    int fd = raw_tcp_open(IPV4, &error);
    if (fd < 0)
        add_finding(report, "resets", FINDING_WARNING, "%s", error.message);
    else
        close(fd);
}

static void check_nftables(json_object *report, const struct config *config) {
    AUTO(netlink_close) struct mnl_socket *socket = nullptr;
    struct error error;
    int result = dataplane_connect(&socket, &error);
    if (result < 0) {
        add_finding(report, result == -EPERM ? "capabilities" : "kernel", FINDING_PROBLEM, "%s",
                    error.message);
        return;
    }
    add_finding(report, "capabilities", FINDING_OK, "nftables may be changed");
    check_resets(report);
    check_kernel(report, socket, config);
    diagnose_firewall(report, socket, config);
    if (takeover_check_calico(socket, &error) < 0)
        add_finding(report, "Calico", FINDING_WARNING, "%s", error.message);
}

static void check_sysctls(json_object *report, const struct config *config) {
    if (!sysctl_equals("/proc/sys/net/ipv4/ip_forward", "1"))
        add_finding(report, "forwarding", FINDING_PROBLEM,
                    "Pods cannot reach Services; set net.ipv4.ip_forward=1");
    else if (has_ipv6_pods(config) && !sysctl_equals("/proc/sys/net/ipv6/conf/all/forwarding", "1"))
        add_finding(report, "forwarding", FINDING_PROBLEM,
                    "Pods cannot reach IPv6 Services; set net.ipv6.conf.all.forwarding=1");
    else
        add_finding(report, "forwarding", FINDING_OK, "packets are forwarded");
    if (config->probe.enabled && !conntrack_has_events())
        add_finding(report, "conntrack", FINDING_WARNING,
                    "dead nodes would not be detected; set net.netfilter.nf_conntrack_events=1");
}

void diagnose_host(json_object *report, const struct config *config) {
    struct error error;
    check_nftables(report, config);
    check_sysctls(report, config);
    if (bridge_netfilter_check(config, &error) < 0)
        add_finding(report, "bridge", FINDING_PROBLEM, "%s", error.message);
    if (kube_proxy_check_stopped(&error) < 0 || kube_proxy_check_legacy_rules(&error) < 0)
        add_finding(report, "kube-proxy", FINDING_PROBLEM, "%s", error.message);
    else
        add_finding(report, "kube-proxy", FINDING_OK, "it is not running");
}
