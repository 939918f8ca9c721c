/* Names the chains that drop forwarded packets and that the agent does not open. */
#include "check/diagnosis.h"

#include "firewall/firewall_rules.h"
#include "firewall/foreign_rules.h"
#include "migration/legacy_iptables.h"

static const char *get_family_keyword(uint8_t family) {
    switch (family) {
    case NFPROTO_IPV4:
        return "ip";
    case NFPROTO_IPV6:
        return "ip6";
    case NFPROTO_INET:
        return "inet";
    default:
        return nullptr;
    }
}

static bool is_iptables_forward_chain(const struct chain_info *chain) {
    return chain->family != NFPROTO_INET && strings_equal(chain->table, FILTER_TABLE) &&
           strings_equal(chain->name, firewall_chains[FIREWALL_FORWARD].base_chain);
}

/* Whether some rule could accept Service traffic after a reboot, which removes kube-proxy's. */
static bool may_accept(struct mnl_socket *socket, const struct chain_info *chain) {
    AUTO(foreign_rules_release) foreign_rule_vector rules = {};
    foreign_rules_list(socket, chain->family, chain->table, chain->name, &rules);
    FOR_EACH(rule, rules) {
        if (rule->action == ACTION_DROP && !rule->has_condition)
            break;
        if (rule->action == ACTION_ACCEPT ||
            (rule->target && strncmp(rule->target, "KUBE-", strlen("KUBE-")) != 0) ||
            (rule->target && strncmp(rule->target, "KUBE-ROUTER-", strlen("KUBE-ROUTER-")) == 0))
            return true;
    }
    return false;
}

void diagnose_firewall(json_object *report, struct mnl_socket *socket,
                       const struct config *config) {
    AUTO(chain_infos_release) chain_info_vector chains = {};
    inventory_list_chains(socket, NFPROTO_UNSPEC, nullptr, &chains);
    size_t finding_count = document_get_length(document_get(report, "checks"));
    FOR_EACH(chain, chains) {
        const char *keyword = get_family_keyword(chain->family);
        bool is_iptables = is_iptables_forward_chain(chain);
        if (!keyword || !chain->is_base_chain || chain->hook != NF_INET_FORWARD ||
            (is_iptables && follows_iptables_mode(config)) ||
            !foreign_chain_drops_by_default(socket, chain))
            continue;
        bool is_in_use = chain->family != NFPROTO_IPV6 || has_ipv6_pods(config);
        add_finding(report, "firewall",
                    is_in_use && !may_accept(socket, chain) ? FINDING_PROBLEM : FINDING_WARNING,
                    "the chain %s of the table %s %s drops forwarded packets by default; %smake "
                    "it accept Pod traffic, established connections and packets with the mark 0x%x",
                    chain->name, keyword, chain->table,
                    is_iptables ? "set mode: iptables, or " : "", 1U << config->masquerade_bit);
    }
    FOR_EACH_FAMILY(family)
        if (legacy_iptables_drops_forwarding(family))
            add_finding(report, "firewall", FINDING_WARNING,
                        "the %s chain FORWARD of iptables-legacy drops packets by default, and "
                        "zoneproxy cannot change it; make it accept Pod traffic, established "
                        "connections and packets with the mark 0x%x",
                        family_to_string(family), 1U << config->masquerade_bit);
    if (document_get_length(document_get(report, "checks")) == finding_count)
        add_finding(report, "firewall", FINDING_OK,
                    follows_iptables_mode(config)
                        ? "no chain drops forwarded packets by default, or the agent opens it"
                        : "no chain drops forwarded packets by default");
}
