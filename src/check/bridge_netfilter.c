#include "check/bridge_netfilter.h"

#include "base/file.h"
#include "netlink/netlink.h"

#include <ifaddrs.h>
#include <linux/if_link.h>
#include <linux/rtnetlink.h>

struct link_info {
    bool is_bridge;
    bool calls_netfilter[FAMILY_COUNT]; /* the bridge's own option, which overrides the sysctl */
};

static int parse_link_message(const struct nlmsghdr *message, void *context) {
    static const uint16_t options[FAMILY_COUNT] = {IFLA_BR_NF_CALL_IPTABLES,
                                                   IFLA_BR_NF_CALL_IP6TABLES};
    struct link_info *link = context;
    const struct nlattr *attribute;
    mnl_attr_for_each(attribute, message, sizeof(struct ifinfomsg)) {
        if (mnl_attr_get_type(attribute) != IFLA_LINKINFO)
            continue;
        const struct nlattr *kind = netlink_get_nested(attribute, IFLA_INFO_KIND);
        link->is_bridge = kind && strings_equal(mnl_attr_get_str(kind), "bridge");
        if (!link->is_bridge)
            continue;
        FOR_EACH_FAMILY(family) {
            const struct nlattr *option =
                netlink_get_nested(netlink_get_nested(attribute, IFLA_INFO_DATA), options[family]);
            link->calls_netfilter[family] = option && mnl_attr_get_u8(option);
        }
    }
    return MNL_CB_OK;
}

static struct link_info get_link_info(const char *name) {
    struct link_info link = {};
    AUTO(netlink_close) struct mnl_socket *socket = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC);
    struct request request;
    struct nlmsghdr *message = mnl_nlmsg_put_header(&request);
    message->nlmsg_type = RTM_GETLINK;
    message->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK;
    mnl_nlmsg_put_extra_header(message, sizeof(struct ifinfomsg));
    mnl_attr_put_strz(message, IFLA_IFNAME, name);
    if (socket)
        netlink_query(socket, message, parse_link_message, &link);
    return link;
}

static bool is_pod_gateway(const struct config *config, const char *interface,
                           const struct address *address) {
    static const char *const default_names[] = {"cni0", "cbr0", "kube-bridge"};
    if (address_get_family(address) == IPV6 &&
        IN6_IS_ADDR_LINKLOCAL((const struct in6_addr *)address))
        return false;
    FOR_EACH_IN(name, default_names, COUNT_OF(default_names))
        if (strings_equal(interface, *name))
            return true;
    return strings_equal(interface, config->pod_bridge) ||
           cidrs_contain(&config->cluster_cidrs, address);
}

int bridge_netfilter_check(const struct config *config, struct error *error) {
    static const char *const sysctls[FAMILY_COUNT] = {"bridge-nf-call-iptables",
                                                      "bridge-nf-call-ip6tables"};
    bool module_loaded = true;
    bool enabled[FAMILY_COUNT];
    FOR_EACH_FAMILY(family) {
        AUTO_FREE char *path = format_string("/proc/sys/net/bridge/%s", sysctls[family]);
        AUTO_FREE char *value = file_read_value(path);
        if (!value)
            module_loaded = false;
        enabled[family] = strings_equal(value, "1");
    }
    /* With masqueradeAll every reply is addressed to the node, and so is routed. */
    if (config->masquerade_all || (enabled[IPV4] && enabled[IPV6]))
        return 0;
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces) < 0)
        return 0;
    int result = 0;
    for (const struct ifaddrs *entry = interfaces; entry && result == 0; entry = entry->ifa_next) {
        struct address address;
        if (!entry->ifa_addr || !address_from_socket(entry->ifa_addr, &address))
            continue;
        enum family family = address_get_family(&address);
        if (enabled[family] || !is_pod_gateway(config, entry->ifa_name, &address))
            continue;
        struct link_info link = get_link_info(entry->ifa_name);
        if (link.is_bridge && !(module_loaded && link.calls_netfilter[family]))
            result = FAIL(error,
                          "Pods on the bridge %s cannot reach each other through Services; %sset "
                          "net.bridge.%s=1",
                          entry->ifa_name, module_loaded ? "" : "load the module br_netfilter and ",
                          sysctls[family]);
    }
    freeifaddrs(interfaces);
    return result;
}
