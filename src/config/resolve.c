#include "config/config.h"

#include <ctype.h>
#include <net/if.h>
#include <sys/utsname.h>

/* Prefixes `error` with the flag `name`, or with its field if the value came from the file. */
static int prefix_setting_name(const struct config *config, const char *name, struct error *error) {
    FOR_EACH_IN(flag, agent_flags.flags, agent_flags.count)
        if (strings_equal(flag->name, name) && config->file &&
            !(flag->traits & SETTING_OVERRIDES_FILE))
            return FAIL_WITHIN(error, "%s: %s", config->file, flag->field);
    return FAIL_WITHIN(error, "--%s", name);
}

#define REJECT(config, name, error, ...)                                                           \
    (error_set(error, __VA_ARGS__), prefix_setting_name(config, name, error))

static int resolve_node(struct config *config, struct error *error) {
    struct utsname host;
    uname(&host);
    AUTO_FREE char *name = copy_string(string_or_default(config->hostname_override, host.nodename));
    config->node_name = copy_string(trim_whitespace(name));
    for (char *cursor = config->node_name; *cursor; cursor++)
        *cursor = (char)tolower((unsigned char)*cursor);
    size_t length = strlen(config->node_name);
    if (!length || strspn(config->node_name, "abcdefghijklmnopqrstuvwxyz0123456789-._") != length)
        return REJECT(config, "hostname-override", error, "\"%s\" is not a valid Node name",
                      config->node_name);
    if (address_parse(string_or_default(config->bind_address, "0.0.0.0"), &config->node_ip) < 0)
        return REJECT(config, "bind-address", error, "\"%s\" is not an IP address",
                      config->bind_address);
    return 0;
}

static int parse_ranges(const char *list, cidr_vector *ranges, struct error *error) {
    AUTO(strings_release) string_vector strings = {};
    strings_split(&strings, list);
    FOR_EACH(text, strings) {
        struct cidr range;
        if (cidr_parse(*text, &range) < 0)
            return FAIL(error, "\"%s\" is not a CIDR such as 10.244.0.0/16", *text);
        PUSH(*ranges, range);
    }
    return 0;
}

static int check_interface(const struct config *config, const char *flag, const char *name,
                           struct error *error) {
    if (!name)
        return REJECT(config, flag, error, "required when detectLocalMode is %s",
                      config->detect_local_mode);
    bool is_valid = strlen(name) < IFNAMSIZ;
    for (const char *cursor = name; *cursor; cursor++)
        if (!isalnum((unsigned char)*cursor) && !strchr("-_.@", *cursor))
            is_valid = false;
    return is_valid ? 0 : REJECT(config, flag, error, "\"%s\" is not a valid interface name", name);
}

static int resolve_pod_detection(struct config *config, struct error *error) {
    static const char *const modes[] = {
        [POD_DETECTION_CLUSTER_CIDR] = "ClusterCIDR",
        [POD_DETECTION_NODE_CIDR] = "NodeCIDR",
        [POD_DETECTION_BRIDGE] = "BridgeInterface",
        [POD_DETECTION_INTERFACE_PREFIX] = "InterfaceNamePrefix",
    };
    const cidr_vector *ranges = &config->cluster_cidrs;
    if (parse_ranges(config->cluster_cidr, &config->cluster_cidrs, error) < 0)
        return prefix_setting_name(config, "cluster-cidr", error);
    if (ranges->count > 2 ||
        (ranges->count == 2 && address_get_family(&ranges->items[0].address) ==
                                   address_get_family(&ranges->items[1].address)))
        return REJECT(config, "cluster-cidr", error,
                      "expected one CIDR, or one for each family, got \"%s\"",
                      config->cluster_cidr);

    size_t mode = 0;
    while (mode < COUNT_OF(modes) &&
           !strings_equal(string_or_default(config->detect_local_mode, *modes), modes[mode]))
        mode++;
    if (mode == COUNT_OF(modes))
        return REJECT(config, "detect-local-mode", error, "\"%s\" is not one of %s, %s, %s, %s",
                      config->detect_local_mode, modes[0], modes[1], modes[2], modes[3]);
    config->pod_detection = (enum pod_detection)mode;
    if (mode == POD_DETECTION_CLUSTER_CIDR && !ranges->count)
        PUSH(config->notices,
             copy_string(
                 "without --cluster-cidr (clusterCIDR), Pods cannot be distinguished from external "
                 "clients: nothing sent to a ClusterIP is masqueraded, and "
                 "externalTrafficPolicy Local applies to Pods too"));
    if (mode == POD_DETECTION_BRIDGE)
        return check_interface(config, "pod-bridge-interface", config->pod_bridge, error);
    if (mode == POD_DETECTION_INTERFACE_PREFIX)
        return check_interface(config, "pod-interface-name-prefix", config->pod_interface_prefix,
                               error);
    return 0;
}

/* Whether kube-proxy 1.37 would serve NodePorts on a loopback address. Needs `node_port_ranges`
 * before they are normalized, because "all" does not name loopback but absorbs a range that does.
 */
static bool expects_loopback_node_ports(const struct config *config) {
    bool has_ipv4 = config->node_ports_on_primary;
    bool names_loopback = false;
    bool covers_ipv4_loopback = false;
    FOR_EACH(range, config->node_port_ranges) {
        enum family family = address_get_family(&range->address);
        struct cidr loopback = cidr_make_loopback(family);
        bool is_loopback = cidr_contains(&loopback, &range->address);
        if (is_loopback)
            names_loopback = true;
        if (family != IPV4)
            continue;
        has_ipv4 = true;
        if (is_loopback || cidr_contains(range, &loopback.address))
            covers_ipv4_loopback = true;
    }
    if (strings_equal(config->mode, "nftables"))
        return config->gates.nftables_localhost_node_ports && names_loopback;
    /* kube-proxy uses 0.0.0.0/0 if the list has no IPv4 range. */
    return strings_equal(config->mode, "iptables") && config->localhost_node_ports &&
           (covers_ipv4_loopback || !has_ipv4);
}

static int add_node_port_entry(struct config *config, const char *entry, struct error *error) {
    struct cidr range;
    if (strings_equal(entry, "primary")) {
        config->node_ports_on_primary = true;
    } else if (strings_equal(entry, "localhost")) {
        FOR_EACH_FAMILY(family)
            PUSH(config->node_port_ranges, cidr_make_loopback(family));
    } else if (strings_equal(entry, "all")) {
        FOR_EACH_FAMILY(family)
            PUSH(config->node_port_ranges, (struct cidr){.address = address_make_any(family)});
    } else if (cidr_parse(entry, &range) == 0) {
        PUSH(config->node_port_ranges, range);
    } else {
        return FAIL(error, "\"%s\" is not a CIDR, \"primary\", \"localhost\" or \"all\"", entry);
    }
    return 0;
}

static int resolve_node_ports(struct config *config, struct error *error) {
    AUTO(strings_release) string_vector entries = {};
    strings_split(&entries,
                  string_or_default(config->node_port_addresses,
                                    strings_equal(config->mode, "nftables") ? "primary" : "all"));
    FOR_EACH(entry, entries) {
        string_vector previous_entries = {.items = entries.items,
                                          .count = (uint32_t)(entry - entries.items)};
        if (!strchr(*entry, '/') && strings_contain(&previous_entries, *entry))
            return REJECT(config, "nodeport-addresses", error, "\"%s\" is listed twice", *entry);
        if (add_node_port_entry(config, *entry, error) < 0)
            return prefix_setting_name(config, "nodeport-addresses", error);
    }
    if (expects_loopback_node_ports(config))
        PUSH(config->notices,
             copy_string("unlike with kube-proxy, NodePorts do not answer on 127.0.0.1 or ::1; "
                         "connect to the Service's ClusterIP, or to a node address that "
                         "nodePortAddresses includes"));
    cidrs_normalize(&config->node_port_ranges);
    return 0;
}

/* "IP", "IP:PORT" or "[IPv6]:PORT". */
static int parse_listener(const char *text, int64_t port, struct listen_address *listener,
                          struct error *error) {
    if (!text)
        return 0;
    listener->port = (uint16_t)port;
    bool valid = address_parse(text, &listener->address) == 0 ||
                 address_port_parse(text, &listener->address, &listener->port) == 0;
    return valid ? 0 : FAIL(error, "\"%s\" is not an IP address with an optional port", text);
}

int config_resolve(struct config *config, struct error *error) {
    if (config->manifests && (config->kubeconfig || config->master))
        return FAIL(error, "give either --manifests or a kubeconfig, not both");
    config->from_files = config->manifests;
    if (!config->runtime_directory || !config->state_directory)
        return FAIL(error, "--runtime-dir and --state-dir cannot be empty");
    if (feature_gates_resolve(config, error) < 0)
        return prefix_setting_name(config, "feature-gates", error);
    if (resolve_node(config, error) < 0 || resolve_pod_detection(config, error) < 0 ||
        resolve_node_ports(config, error) < 0)
        return -EINVAL;
    if (parse_listener(config->healthz_bind_address, config->healthz_port, &config->healthz,
                       error) < 0)
        return prefix_setting_name(config, "healthz-bind-address", error);
    if (parse_listener(config->metrics_bind_address, config->metrics_port, &config->metrics,
                       error) < 0)
        return prefix_setting_name(config, "metrics-bind-address", error);
    config->is_zone_aware_by_default = strings_equal(config->default_routing, "zone-aware");
    if (!config->is_zone_aware_by_default &&
        !strings_equal(string_or_default(config->default_routing, "random"), "random"))
        return REJECT(config, "default-routing", error, "\"%s\" is neither random nor zone-aware",
                      config->default_routing);
    if (config->sync_period <= 0)
        return REJECT(config, "iptables-sync-period", error, "must be greater than 0, got %s",
                      duration_to_string(config->sync_period).text);
    if (!strings_equal(string_or_default(config->logging_format, "text"), "text") &&
        !strings_equal(config->logging_format, "json"))
        return REJECT(config, "logging-format", error, "\"%s\" is neither text nor json",
                      config->logging_format);
    return 0;
}
