/* The chains that zoneproxy adds to iptables' filter table, encoded so that iptables reads them. */
#pragma once

#include "dataplane/rule.h"

#define FILTER_TABLE "filter"

enum firewall_chain_index { FIREWALL_FORWARD, FIREWALL_NODE_PORTS, FIREWALL_CHAIN_COUNT };

struct firewall_chain {
    const char *name;
    const char *kube_proxy_name; /* the chain that it replaces */
    const char *base_chain;      /* the chain that jumps to it */
    uint32_t hook;
};

extern const struct firewall_chain firewall_chains[FIREWALL_CHAIN_COUNT];

typedef VECTOR(uint16_t) port_number_vector;

void firewall_write_forward_rules(struct batch *batch, uint32_t masquerade_mark,
                                  bool drops_invalid);
void firewall_write_port_rules(struct batch *batch, const port_number_vector *ports);
/* Inserts the jump after the rule with `previous_handle`, or first if that is 0. */
void firewall_write_jump(struct batch *batch, const struct firewall_chain *chain,
                         uint64_t previous_handle);
