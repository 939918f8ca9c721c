/* iptables refuses a whole table if it meets an expression that it would not have written, and the
 * native expressions that it accepts vary by release. Every release accepts xtables matches. */
#include "firewall/firewall_rules.h"

#include <libnftnl/expr.h>
#include <libnftnl/rule.h>
#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/x_tables.h>
#include <linux/netfilter/xt_conntrack.h>
#include <linux/netfilter/xt_mark.h>
#include <linux/netfilter/xt_tcpudp.h>

const struct firewall_chain firewall_chains[FIREWALL_CHAIN_COUNT] = {
    [FIREWALL_FORWARD] = {.name = "ZONEPROXY-FORWARD",
                          .kube_proxy_name = "KUBE-FORWARD",
                          .base_chain = "FORWARD",
                          .hook = NF_INET_FORWARD},
    [FIREWALL_NODE_PORTS] = {.name = "ZONEPROXY-NODEPORTS",
                             .kube_proxy_name = "KUBE-NODEPORTS",
                             .base_chain = "INPUT",
                             .hook = NF_INET_LOCAL_IN},
};

static void add_match(struct rule rule, const char *name, uint32_t revision, const void *info,
                      size_t size) {
    struct nftnl_expr *match = check_allocation(nftnl_expr_alloc("match"));
    nftnl_expr_set_str(match, NFTNL_EXPR_MT_NAME, name);
    nftnl_expr_set_u32(match, NFTNL_EXPR_MT_REV, revision);
    /* The expression takes ownership of this buffer. */
    void *aligned_info = memcpy(allocate_zeroed(1, XT_ALIGN(size)), info, size);
    nftnl_expr_set(match, NFTNL_EXPR_MT_INFO, aligned_info, (uint32_t)XT_ALIGN(size));
    nftnl_rule_add_expr(rule.built, match);
}

static void add_counter(struct rule rule) {
    nftnl_rule_add_expr(rule.built, check_allocation(nftnl_expr_alloc("counter")));
}

static void write_state_rule(struct batch *batch, uint16_t states, int verdict) {
    struct rule rule = rule_begin(batch, firewall_chains[FIREWALL_FORWARD].name);
    struct xt_conntrack_mtinfo3 info = {.match_flags = XT_CONNTRACK_STATE, .state_mask = states};
    add_match(rule, "conntrack", 3, &info, sizeof(info));
    add_counter(rule);
    rule_verdict(rule, verdict);
}

void firewall_write_forward_rules(struct batch *batch, uint32_t masquerade_mark,
                                  bool drops_invalid) {
    /* An invalid segment is not translated back, and its receiver would reset the connection. */
    if (drops_invalid)
        write_state_rule(batch, XT_CONNTRACK_STATE_INVALID, NF_DROP);

    struct rule rule = rule_begin(batch, firewall_chains[FIREWALL_FORWARD].name);
    struct xt_mark_mtinfo1 info = {.mark = masquerade_mark, .mask = masquerade_mark};
    add_match(rule, "mark", 1, &info, sizeof(info));
    add_counter(rule);
    rule_verdict(rule, NF_ACCEPT);

    write_state_rule(
        batch, XT_CONNTRACK_STATE_BIT(IP_CT_ESTABLISHED) | XT_CONNTRACK_STATE_BIT(IP_CT_RELATED),
        NF_ACCEPT);
}

void firewall_write_port_rules(struct batch *batch, const port_number_vector *ports) {
    FOR_EACH(port, *ports) {
        struct rule rule = rule_begin(batch, firewall_chains[FIREWALL_NODE_PORTS].name);
        nftnl_rule_set_u32(rule.built, NFTNL_RULE_COMPAT_PROTO, IPPROTO_TCP);
        nftnl_rule_set_u32(rule.built, NFTNL_RULE_COMPAT_FLAGS, 0);
        match_protocol(rule, IPPROTO_TCP);
        struct xt_tcp info = {.spts = {0, UINT16_MAX}, .dpts = {*port, *port}};
        add_match(rule, "tcp", 0, &info, sizeof(info));
        add_counter(rule);
        rule_verdict(rule, NF_ACCEPT);
    }
}

void firewall_write_jump(struct batch *batch, const struct firewall_chain *chain,
                         uint64_t previous_handle) {
    struct rule rule = rule_begin(batch, chain->base_chain);
    rule.prepends = !previous_handle;
    if (previous_handle)
        nftnl_rule_set_u64(rule.built, NFTNL_RULE_POSITION, previous_handle);
    add_counter(rule);
    rule_jump(rule, chain->name);
}
