/* Opens an iptables firewall as far as kube-proxy's iptables mode does, and keeps it open. */
#pragma once

#include "base/backoff.h"
#include "cluster/cluster.h"
#include "firewall/firewall_rules.h"

struct firewall_family {
    bool enabled;
    bool installed;
    bool needs_rewrite;                    /* the rules of our own chains are outdated or unknown */
    port_number_vector health_check_ports; /* sorted */
    /* The targets of the jumps that preceded ours, when it was last seen. */
    string_vector preceding_chains[FIREWALL_CHAIN_COUNT];
};

struct firewall {
    struct mnl_socket *socket;
    uint32_t masquerade_mark;
    struct firewall_family families[FAMILY_COUNT];
    struct timer timer;
    struct backoff backoff;
    bool last_attempt_failed;
    uint64_t repair_count;
};

void firewall_open(struct firewall *firewall, struct mnl_socket *socket, uint32_t masquerade_mark);
/* Leaves the rules installed. */
void firewall_close(struct firewall *firewall);
/* Rewrites our chains if the Services' health check ports have changed, or if `rewrites`. */
void firewall_update(struct firewall *firewall, const struct cluster *cluster, bool rewrites);
/* Takes another program's nftables notification, or NULL if some were lost. */
void firewall_handle_notification(void *firewall, const struct nlmsghdr *notification);
/* Returns how many chains it removed. */
int firewall_remove_chains(struct mnl_socket *socket, struct error *error);
