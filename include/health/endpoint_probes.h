/* Probes of endpoints. An answer proves that the node is alive even if its probe port is blocked.
 */
#pragma once

#include "health/monitored_nodes.h"
#include "netlink/conntrack.h"

struct endpoint_probes {
    const struct monitored_nodes *nodes;
    VECTOR(struct endpoint_probe) pending;
};

/* Sets the node's `endpoint_probe_time`, unless the probe cannot be sent. */
void endpoint_probes_send(struct endpoint_probes *probes, struct monitored_node *node,
                          const struct frontend *backend, usec now);
/* Records the answers, and closes the probes that are answered or lost at `now`. */
void endpoint_probes_collect(struct endpoint_probes *probes, usec now);
bool endpoint_probes_contain(const struct endpoint_probes *probes, const struct flow *flow);
void endpoint_probes_release(struct endpoint_probes *probes);
