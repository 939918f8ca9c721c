/* In iptables mode kube-proxy shares its tables with the kubelet, the CNI and the firewall, so its
 * chains and the jumps to them are deleted individually. */
#include "migration/takeover.h"

#include "dataplane/dataplane.h"
#include "firewall/firewall_rules.h"
#include "firewall/foreign_rules.h"

#include <fnmatch.h>

#define KUBE_PROXY_TABLE "kube-proxy"
/* Other programs, such as the CNI's port mapper, request masquerading by jumping here. */
#define MARK_CHAIN "KUBE-MARK-MASQ"

static bool is_kube_proxy_chain(const char *name) {
    static const char *const patterns[] = {
        "KUBE-SVC-*",          "KUBE-SEP-*",       "KUBE-SVL-*",    "KUBE-EXT-*",
        "KUBE-FW-*",           "KUBE-XLB-*",       "KUBE-SERVICES", "KUBE-EXTERNAL-SERVICES",
        "KUBE-NODEPORTS",      "KUBE-POSTROUTING", MARK_CHAIN,      "KUBE-FORWARD",
        "KUBE-PROXY-FIREWALL", "KUBE-PROXY-CANARY"};
    FOR_EACH_IN(pattern, patterns, COUNT_OF(patterns))
        if (fnmatch(*pattern, name, 0) == 0)
            return true;
    return false;
}

/* Behind a firewall that drops by default, kube-proxy's chain stays unless ours has replaced it. */
static void retain_firewall_chain(struct mnl_socket *socket, enum family family,
                                  const struct chain_info *chain, string_vector *retained) {
    FOR_EACH_IN(own_chain, firewall_chains, FIREWALL_CHAIN_COUNT)
        if (strings_equal(chain->table, FILTER_TABLE) &&
            strings_equal(chain->name, own_chain->base_chain) &&
            !inventory_has_chain(socket, family, FILTER_TABLE, own_chain->name) &&
            foreign_chain_drops_by_default(socket, chain))
            PUSH(*retained, copy_string(own_chain->kube_proxy_name));
}

static int delete_jumps(struct mnl_socket *socket, struct batch *batch, const char *chain,
                        string_vector *retained) {
    AUTO(foreign_rules_release) foreign_rule_vector rules = {};
    int result =
        foreign_rules_list(socket, family_get_number(batch->family), batch->table, chain, &rules);
    FOR_EACH(rule, rules) {
        if (!rule->target || strings_contain(retained, rule->target))
            continue;
        if (strings_equal(rule->target, MARK_CHAIN))
            PUSH(*retained, copy_string(MARK_CHAIN));
        else if (is_kube_proxy_chain(rule->target))
            rule_delete(batch, chain, rule->handle);
    }
    return result;
}

/* Returns how many chains it removed. */
static int remove_kube_proxy_chains(struct mnl_socket *socket, enum family family,
                                    const char *table, struct error *error) {
    AUTO(batch_clear) struct batch batch = {.family = family, .table = table};
    AUTO(chain_infos_release) chain_info_vector chains = {};
    AUTO(strings_release) string_vector retained = {};
    int result = 0;
    int removed_count = 0;
    if (inventory_has_table(socket, family, table))
        result = inventory_list_chains(socket, family_get_number(family), table, &chains);
    bool has_kube_proxy_chain = false;
    FOR_EACH(chain, chains) {
        if (is_kube_proxy_chain(chain->name))
            has_kube_proxy_chain = true;
        retain_firewall_chain(socket, family, chain, &retained);
    }
    FOR_EACH(chain, chains)
        if (result == 0 && has_kube_proxy_chain && !is_kube_proxy_chain(chain->name))
            result = delete_jumps(socket, &batch, chain->name, &retained);
    if (result < 0)
        return FAIL(error, "cannot read the table %s: %s", table, strerror(-result));

    FOR_EACH(chain, chains) {
        if (is_kube_proxy_chain(chain->name) && !strings_contain(&retained, chain->name)) {
            chain_delete(&batch, chain->name);
            removed_count++;
        }
    }
    result = batches_commit(socket, (struct batch *[]){&batch}, 1, error);
    return result < 0 ? result : removed_count;
}

int takeover_remove_rules(struct mnl_socket *socket, struct error *error) {
    static const char *const tables[] = {FILTER_TABLE, "nat", "mangle"};
    int result = dataplane_delete_tables(socket, KUBE_PROXY_TABLE, error);
    int removed_chain_count = 0;
    if (result > 0)
        log_info("removed kube-proxy's nftables tables");
    FOR_EACH_FAMILY(family) {
        FOR_EACH_IN(table, tables, COUNT_OF(tables)) {
            if (result < 0)
                break;
            result = remove_kube_proxy_chains(socket, family, *table, error);
            if (result > 0)
                removed_chain_count += result;
        }
    }
    if (removed_chain_count)
        log_info("removed %d iptables %s of kube-proxy", removed_chain_count,
                 select_plural((size_t)removed_chain_count, "chain", "chains"));
    return result < 0 ? result : 0;
}

bool takeover_has_kube_proxy_rules(struct mnl_socket *socket) {
    FOR_EACH_FAMILY(family)
        if (inventory_has_table(socket, family, KUBE_PROXY_TABLE) ||
            inventory_has_chain(socket, family, "nat", "KUBE-SERVICES"))
            return true;
    return false;
}

int takeover_check_calico(struct mnl_socket *socket, struct error *error) {
    FOR_EACH_FAMILY(family)
        if (inventory_has_table(socket, family, KUBE_PROXY_TABLE) &&
            inventory_has_table(socket, family, "calico"))
            return FAIL(error,
                        "with nftablesMode: Auto, Calico switches to iptables once the table "
                        "kube-proxy is gone; set nftablesMode: Enabled in its FelixConfiguration "
                        "before the agent starts");
    return 0;
}
