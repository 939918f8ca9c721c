#include "firewall/foreign_rules.h"

#include <libnftnl/expr.h>
#include <libnftnl/rule.h>

/* The kernel's limit on nested jumps. */
constexpr int JUMP_DEPTH_LIMIT = 16;

static void read_verdict(struct nftnl_expr *immediate, struct foreign_rule *rule) {
    if (!nftnl_expr_is_set(immediate, NFTNL_EXPR_IMM_VERDICT))
        return;
    int verdict = (int)nftnl_expr_get_u32(immediate, NFTNL_EXPR_IMM_VERDICT);
    if (verdict == NF_ACCEPT) {
        rule->action = ACTION_ACCEPT;
    } else if (verdict == NF_DROP) {
        rule->action = ACTION_DROP;
    } else if (verdict == NFT_RETURN) {
        rule->action = ACTION_RETURN;
    } else if (verdict == NFT_JUMP || verdict == NFT_GOTO) {
        rule->action = ACTION_JUMP;
        replace_string(&rule->target,
                       copy_string(nftnl_expr_get_str(immediate, NFTNL_EXPR_IMM_CHAIN)));
    }
}

static int read_expression(struct nftnl_expr *expression, void *context) {
    struct foreign_rule *rule = context;
    const char *name = nftnl_expr_get_str(expression, NFTNL_EXPR_NAME);
    if (strings_equal(name, "immediate")) {
        read_verdict(expression, rule);
    } else if (strings_equal(name, "reject")) {
        rule->action = ACTION_DROP;
    } else if (strings_equal(name, "target")) {
        if (strings_equal(nftnl_expr_get_str(expression, NFTNL_EXPR_TG_NAME), "REJECT"))
            rule->action = ACTION_DROP;
    } else if (strings_equal(name, "match")) {
        const char *match = nftnl_expr_get_str(expression, NFTNL_EXPR_MT_NAME);
        if (!strings_equal(match, "comment"))
            rule->has_condition = true;
    } else if (!strings_equal(name, "counter") && !strings_equal(name, "log")) {
        rule->has_condition = true;
    }
    return 0;
}

static int collect_rule(const struct nlmsghdr *message, void *context) {
    foreign_rule_vector *rules = context;
    struct nftnl_rule *parsed = check_allocation(nftnl_rule_alloc());
    /* libnftnl fails on an expression that is newer than itself. */
    struct foreign_rule rule = {.has_condition = nftnl_rule_nlmsg_parse(message, parsed) < 0};
    rule.handle = nftnl_rule_get_u64(parsed, NFTNL_RULE_HANDLE);
    nftnl_expr_foreach(parsed, read_expression, &rule);
    PUSH(*rules, rule);
    nftnl_rule_free(parsed);
    return MNL_CB_OK;
}

void foreign_rules_release(foreign_rule_vector *rules) {
    FOR_EACH(rule, *rules)
        free(rule->target);
    RELEASE(*rules);
}

static void discard_rules(void *rules) {
    foreign_rules_release(rules);
}

int foreign_rules_list(struct mnl_socket *socket, uint8_t family, const char *table,
                       const char *chain, foreign_rule_vector *rules) {
    struct request request;
    struct nlmsghdr *message =
        netlink_put_header(&request, NFNL_SUBSYS_NFTABLES, NFT_MSG_GETRULE, family, NLM_F_DUMP);
    mnl_attr_put_strz(message, NFTA_RULE_TABLE, table);
    mnl_attr_put_strz(message, NFTA_RULE_CHAIN, chain);
    return inventory_run_dump(socket, message, collect_rule,
                              (struct callback){.function = discard_rules, .context = rules},
                              rules);
}

/* Follows the rules without a condition. Returns ACTION_ACCEPT, ACTION_DROP or ACTION_RETURN. */
static enum rule_action find_default_action(struct mnl_socket *socket,
                                            const struct chain_info *base, const char *chain,
                                            int depth) {
    AUTO(foreign_rules_release) foreign_rule_vector rules = {};
    foreign_rules_list(socket, base->family, base->table, chain, &rules);
    FOR_EACH(rule, rules) {
        if (rule->has_condition || rule->action == ACTION_NONE)
            continue;
        if (rule->action != ACTION_JUMP)
            return rule->action;
        if (depth == JUMP_DEPTH_LIMIT)
            continue;
        enum rule_action action = find_default_action(socket, base, rule->target, depth + 1);
        if (action != ACTION_RETURN)
            return action;
    }
    return ACTION_RETURN;
}

bool foreign_chain_drops_by_default(struct mnl_socket *socket, const struct chain_info *chain) {
    enum rule_action action = find_default_action(socket, chain, chain->name, 0);
    return action == ACTION_DROP || (action == ACTION_RETURN && chain->drops_by_policy);
}
