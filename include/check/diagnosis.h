/* The checks of `zoneproxy check`. Nothing here changes the host or the cluster. */
#pragma once

#include "check/finding.h"
#include "config/config.h"
#include "kube/listing.h"

struct mnl_socket;

static inline bool has_ipv6_pods(const struct config *config) {
    FOR_EACH(range, config->cluster_cidrs)
        if (address_get_family(&range->address) == IPV6)
            return true;
    return false;
}

/* diagnose_host.c */
void diagnose_host(json_object *report, const struct config *config);
/* diagnose_firewall.c */
void diagnose_firewall(json_object *report, struct mnl_socket *socket, const struct config *config);
/* diagnose_cluster.c */
void diagnose_cluster(json_object *report, const struct config *config);
