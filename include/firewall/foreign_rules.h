/* Reads other programs' nftables and iptables-nft chains, decoding only what determines their
 * verdicts. */
#pragma once

#include "dataplane/inventory.h"

enum rule_action { ACTION_NONE, ACTION_ACCEPT, ACTION_DROP, ACTION_RETURN, ACTION_JUMP };

struct foreign_rule {
    uint64_t handle;
    enum rule_action action; /* a reject counts as a drop, and a goto as a jump */
    char *target;            /* the chain of a jump, or NULL */
    bool has_condition;
};
typedef VECTOR(struct foreign_rule) foreign_rule_vector;

/* `family` is an NFPROTO_ value. A missing chain has no rules. */
int foreign_rules_list(struct mnl_socket *socket, uint8_t family, const char *table,
                       const char *chain, foreign_rule_vector *rules);
void foreign_rules_release(foreign_rule_vector *rules);
/* Whether a base chain drops or rejects a packet that matches none of its conditions. */
bool foreign_chain_drops_by_default(struct mnl_socket *socket, const struct chain_info *chain);
