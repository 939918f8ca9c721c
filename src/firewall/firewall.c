/* An accept verdict ends only its own base chain, so these rules cannot live in our own table. */
#include "firewall/firewall.h"

#include "base/event_log.h"
#include "base/file.h"
#include "firewall/foreign_rules.h"

#include <fnmatch.h>

constexpr usec RETRY_DELAY_LIMIT = 15 * SECOND;

static bool is_network_policy_chain(const char *name) {
    static const char *const patterns[] = {"cali-*", "KUBE-ROUTER-*", "AZURE-NPM*"};
    FOR_EACH_IN(pattern, patterns, COUNT_OF(patterns))
        if (fnmatch(*pattern, name, 0) == 0)
            return true;
    return false;
}

static const struct foreign_rule *find_jump(const foreign_rule_vector *rules, const char *target) {
    FOR_EACH(rule, *rules)
        if (strings_equal(rule->target, target))
            return rule;
    return nullptr;
}

/* kube-proxy puts its jump first. Ours stays behind NetworkPolicy chains, which it would bypass,
 * but before a final drop. Returns the rule to insert it after, or NULL for the start of the chain.
 */
static const struct foreign_rule *find_insertion_point(const foreign_rule_vector *rules,
                                                       const string_vector *preceding_chains) {
    const struct foreign_rule *previous = nullptr;
    FOR_EACH(rule, *rules) {
        if (rule->action == ACTION_DROP && !rule->has_condition)
            break;
        if (rule->target && (is_network_policy_chain(rule->target) ||
                             strings_contain(preceding_chains, rule->target)))
            previous = rule;
    }
    return previous;
}

/* Returns 1 if the jump was missing, 0 if it was present, or a negative errno. */
static int reconcile_jump(struct mnl_socket *socket, struct batch *batch,
                          const struct firewall_chain *chain, string_vector *preceding_chains) {
    AUTO(foreign_rules_release) foreign_rule_vector rules = {};
    int result = foreign_rules_list(socket, family_get_number(batch->family), FILTER_TABLE,
                                    chain->base_chain, &rules);
    if (result < 0)
        return result;
    const struct foreign_rule *own_jump = find_jump(&rules, chain->name);
    const struct foreign_rule *kube_proxy_jump = find_jump(&rules, chain->kube_proxy_name);
    const struct foreign_rule *position = own_jump;
    /* Whatever precedes kube-proxy's jump has applied to Service traffic, and must still do so. */
    if (!own_jump || (kube_proxy_jump && own_jump < kube_proxy_jump)) {
        position =
            kube_proxy_jump ? kube_proxy_jump : find_insertion_point(&rules, preceding_chains);
        if (own_jump)
            rule_delete(batch, chain->base_chain, own_jump->handle);
        firewall_write_jump(batch, chain, position ? position->handle : 0);
    }

    strings_release(preceding_chains);
    for (const struct foreign_rule *rule = rules.items; position && rule <= position; rule++)
        if (rule->target && rule != own_jump)
            PUSH(*preceding_chains, copy_string(rule->target));
    return own_jump ? 0 : 1;
}

static void write_chain_rules(const struct firewall *firewall, struct batch *batch,
                              enum firewall_chain_index index) {
    if (index == FIREWALL_NODE_PORTS) {
        firewall_write_port_rules(batch, &firewall->families[batch->family].health_check_ports);
        return;
    }
    AUTO_FREE char *tcp_be_liberal =
        file_read_value("/proc/sys/net/netfilter/nf_conntrack_tcp_be_liberal");
    firewall_write_forward_rules(batch, firewall->masquerade_mark,
                                 !strings_equal(tcp_be_liberal, "1"));
}

static void reconcile_chain(const struct firewall *firewall, struct batch *batch,
                            enum firewall_chain_index index) {
    const struct firewall_chain *chain = &firewall_chains[index];
    if (!inventory_has_chain(firewall->socket, batch->family, FILTER_TABLE, chain->base_chain)) {
        batch_put_named(batch, SECTION_DECLARATIONS, NFT_MSG_NEWTABLE, NLM_F_CREATE, 0, nullptr);
        chain_declare_base(batch, chain->base_chain,
                           (struct hook){.type = "filter", .number = chain->hook}, false);
    }
    if (!inventory_has_chain(firewall->socket, batch->family, FILTER_TABLE, chain->name))
        chain_declare(batch, chain->name);
    else if (firewall->families[batch->family].needs_rewrite)
        chain_flush(batch, chain->name);
    else
        return;
    write_chain_rules(firewall, batch, index);
}

static int reconcile_family(struct firewall *firewall, enum family family, struct error *error) {
    struct firewall_family *state = &firewall->families[family];
    AUTO(batch_clear)
    struct batch batch = {.family = family, .table = FILTER_TABLE, .rules = SECTION_CHAINS};
    bool jump_was_missing = false;
    for (enum firewall_chain_index index = 0; index < FIREWALL_CHAIN_COUNT; index++) {
        reconcile_chain(firewall, &batch, index);
        int result = reconcile_jump(firewall->socket, &batch, &firewall_chains[index],
                                    &state->preceding_chains[index]);
        if (result < 0)
            return FAIL(error, "cannot read the chain %s: %s", firewall_chains[index].base_chain,
                        strerror(-result));
        jump_was_missing |= result > 0;
    }
    int result = batch_commit(firewall->socket, &batch, error);
    if (result < 0)
        return result;
    if (state->installed && jump_was_missing) {
        event_log_append(LOG_WARNING, "repair",
                         "another program has removed our %s firewall rules; they are restored",
                         family_to_string(family));
        firewall->repair_count++;
    }
    state->installed = true;
    state->needs_rewrite = false;
    return 0;
}

static void reconcile_firewall(void *context) {
    struct firewall *firewall = context;
    struct error error;
    bool failed = false;
    FOR_EACH_FAMILY(family) {
        if (!firewall->families[family].enabled)
            continue;
        if (reconcile_family(firewall, family, &error) < 0)
            failed = true;
    }
    /* A first failure is mostly a race with the program that rewrites the table. */
    usec retry_delay = 0;
    if (failed && firewall->last_attempt_failed) {
        log_error("cannot open the host firewall for Service traffic, and will try again: %s; "
                  "this needs the modules nft_compat, xt_conntrack, xt_mark and xt_tcpudp",
                  error.message);
        retry_delay = backoff_next(&firewall->backoff, RETRY_DELAY_LIMIT, get_monotonic_time());
    }
    firewall->last_attempt_failed = failed;
    timer_start_at(&firewall->timer, failed ? get_monotonic_time() + retry_delay : NEVER);
}

static int compare_port_numbers(const void *a, const void *b) {
    return COMPARE(*(const uint16_t *)a, *(const uint16_t *)b);
}

/* Returns whether `ports` has changed. */
static bool update_ports(port_number_vector *ports, const struct cluster *cluster,
                         enum family family) {
    port_number_vector current_ports = {};
    FOR_EACH_OBJECT(service, service, cluster, KIND_SERVICE) {
        const struct service_spec *spec = service->spec;
        if (spec && spec->health_check_port && addresses_have_family(&spec->cluster_ips, family))
            PUSH(current_ports, spec->health_check_port);
    }
    SORT(current_ports, compare_port_numbers);
    bool changed = current_ports.count != ports->count ||
                   (current_ports.count && memcmp(current_ports.items, ports->items,
                                                  current_ports.count * sizeof(uint16_t)) != 0);
    RELEASE(*ports);
    *ports = current_ports;
    return changed;
}

void firewall_update(struct firewall *firewall, const struct cluster *cluster, bool rewrites) {
    bool outdated = false;
    FOR_EACH_FAMILY(family) {
        struct firewall_family *state = &firewall->families[family];
        if (!state->enabled)
            continue;
        bool ports_changed = update_ports(&state->health_check_ports, cluster, family);
        if (ports_changed || rewrites) {
            state->needs_rewrite = true;
            outdated = true;
        }
    }
    if (outdated)
        reconcile_firewall(firewall);
}

void firewall_handle_notification(void *context, const struct nlmsghdr *notification) {
    struct firewall *firewall = context;
    bool affects_own_chain = notification == nullptr, affects_base_chain = false;
    if (notification &&
        strings_equal(netlink_get_string(notification, NFTA_TABLE_NAME), FILTER_TABLE)) {
        uint16_t type = NFNL_MSG_TYPE(notification->nlmsg_type);
        bool is_rule = type == NFT_MSG_NEWRULE || type == NFT_MSG_DELRULE;
        const char *name =
            netlink_get_string(notification, is_rule ? NFTA_RULE_CHAIN : NFTA_CHAIN_NAME);
        FOR_EACH_IN(chain, firewall_chains, FIREWALL_CHAIN_COUNT) {
            affects_own_chain |= strings_equal(name, chain->name);
            affects_base_chain |= strings_equal(name, chain->base_chain);
        }
    }
    FOR_EACH_FAMILY(family)
        firewall->families[family].needs_rewrite |= affects_own_chain;
    if (affects_own_chain || affects_base_chain)
        timer_start_within(&firewall->timer, 0);
}

void firewall_open(struct firewall *firewall, struct mnl_socket *socket, uint32_t masquerade_mark) {
    *firewall = (struct firewall){.socket = socket, .masquerade_mark = masquerade_mark};
    timer_open(&firewall->timer, reconcile_firewall, firewall);
}

void firewall_close(struct firewall *firewall) {
    timer_close(&firewall->timer);
    FOR_EACH_IN(state, firewall->families, FAMILY_COUNT) {
        RELEASE(state->health_check_ports);
        FOR_EACH_IN(names, state->preceding_chains, FIREWALL_CHAIN_COUNT)
            strings_release(names);
    }
}

int firewall_remove_chains(struct mnl_socket *socket, struct error *error) {
    int removed_count = 0;
    FOR_EACH_FAMILY(family) {
        struct batch batch = {.family = family, .table = FILTER_TABLE};
        FOR_EACH_IN(chain, firewall_chains, FIREWALL_CHAIN_COUNT) {
            if (!inventory_has_chain(socket, family, FILTER_TABLE, chain->name))
                continue;
            AUTO(foreign_rules_release) foreign_rule_vector rules = {};
            foreign_rules_list(socket, family_get_number(family), FILTER_TABLE, chain->base_chain,
                               &rules);
            FOR_EACH(rule, rules)
                if (strings_equal(rule->target, chain->name))
                    rule_delete(&batch, chain->base_chain, rule->handle);
            chain_delete(&batch, chain->name);
            removed_count++;
        }
        int result = batch_commit(socket, &batch, error);
        if (result < 0)
            return result;
    }
    return removed_count;
}
