/* Everything that routing reads. It changes none of it. */
#pragma once

#include "cluster/health.h"
#include "routing/shifts.h"

struct routing_inputs {
    const struct cluster *cluster;
    const struct health *health;
    const shift_set *shifts;
    /* The node whose traffic is routed. NULL ignores topology hints and Local policies. */
    const struct node *self;
    /* Source ranges that hold one of these also admit the Service's own balancer addresses. */
    struct address node_ips[FAMILY_COUNT];
    bool ignores_external_ips;     /* constant */
    bool is_zone_aware_by_default; /* likewise */
};
