/* Runs the detector on the real network. It reads the cluster model, and writes only `health`. */
#pragma once

#include "health/connect_result.h"
#include "health/monitor_state.h"

/* Needs the members above the first gap to be set. `monitor` needs closing after a failure too. */
int health_monitor_open(struct health_monitor *monitor, struct probe_settings settings,
                        struct error *error);
void health_monitor_close(struct health_monitor *monitor);

/* Call with each change set. */
void health_monitor_record_changes(struct health_monitor *monitor,
                                   const struct cluster_changes *changes);
/* Whether a new flow that is not translated may be evidence about a node. */
bool health_monitor_needs_direct_flow(struct health_monitor *monitor, const struct flow *flow);
void health_monitor_record_connect(struct health_monitor *monitor,
                                   const struct connect_result *result);

/* Whether the node is unreachable, or its probes fail and it may soon be marked. */
bool health_monitor_is_node_failing(const struct health_monitor *monitor, const char *node_name);
/* Why the node is unreachable. NULL if it is not, or if a previous agent marked it. */
const char *health_monitor_get_evidence(const struct health_monitor *monitor,
                                        const char *node_name);
