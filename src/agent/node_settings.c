#include "agent/node_settings.h"

#include <stdio.h>

static void get_node_addresses(const struct config *config, const struct node *self,
                               struct address addresses[FAMILY_COUNT]) {
    FOR_EACH_FAMILY(family)
        addresses[family] = address_make_any(family);
    FOR_EACH(address, self->info.addresses)
        addresses[address_get_family(address)] = *address;
    if (!address_is_any(&config->node_ip))
        addresses[address_get_family(&config->node_ip)] = config->node_ip;
}

static void add_node_port_ranges(const struct config *config, const struct node *self,
                                 enum family family, cidr_vector *ranges) {
    struct address node_addresses[FAMILY_COUNT];
    get_node_addresses(config, self, node_addresses);
    cidrs_append_family(ranges, &config->node_port_ranges, family);
    if (!config->node_ports_on_primary)
        return;
    /* Manifests need not describe this node. Without any node address, every address matches. */
    if (!address_is_any(&node_addresses[family]))
        PUSH(*ranges, cidr_from_host(&node_addresses[family]));
    else if (config->from_files && !self->info.addresses.count && address_is_any(&config->node_ip))
        PUSH(*ranges, (struct cidr){.address = node_addresses[family], .prefix = 0});
    cidrs_normalize(ranges);
}

static struct rule_settings build_rule_settings(const struct config *config,
                                                const struct cluster *cluster, enum family family) {
    struct rule_settings settings = {.masquerade_mark = 1U << config->masquerade_bit,
                                     .masquerade_all = config->masquerade_all,
                                     .marks_before_firewall = follows_iptables_mode(config),
                                     .pod_interface_is_prefix =
                                         config->pod_detection == POD_DETECTION_INTERFACE_PREFIX};
    if (config->pod_detection == POD_DETECTION_CLUSTER_CIDR)
        cidrs_append_family(&settings.pod_range, &config->cluster_cidrs, family);
    else if (config->pod_detection == POD_DETECTION_NODE_CIDR)
        cidrs_append_family(&settings.pod_range, &cluster->self->info.pod_cidrs, family);
    else
        snprintf(settings.pod_interface, sizeof(settings.pod_interface), "%s",
                 settings.pod_interface_is_prefix ? config->pod_interface_prefix
                                                  : config->pod_bridge);
    if (settings.pod_range.count > 1)
        settings.pod_range.count = 1;

    add_node_port_ranges(config, cluster->self, family, &settings.node_port_ranges);
    FOR_EACH_OBJECT(service_cidr, range, cluster, KIND_SERVICE_CIDR)
        cidrs_append_family(&settings.service_ranges, &range->cidrs, family);
    cidrs_normalize(&settings.service_ranges);
    return settings;
}

void node_settings_apply(const struct config *config, struct routing_inputs *inputs,
                         struct dataplane *dataplane) {
    get_node_addresses(config, inputs->cluster->self, inputs->node_ips);
    inputs->is_zone_aware_by_default = config->is_zone_aware_by_default;
    inputs->ignores_external_ips = !config->gates.allow_external_ips;
    FOR_EACH_FAMILY(family) {
        struct rule_settings settings = build_rule_settings(config, inputs->cluster, family);
        table_configure(&dataplane->tables[family], &settings);
    }
}
