/* What `status` and `explain` report about failures: dead nodes, unhealthy zones, suppressed
 * detection, resets and ejections, each with its evidence. */
#pragma once

#include "agent/status.h"

/* Adds the keys of `status`. */
void health_status_add(json_object *status, const struct agent_status *agent);
/* Adds the key "deadNode" to `endpoint` if the node is unreachable. */
void health_status_add_endpoint_node(json_object *endpoint, const struct agent_status *agent,
                                     const char *node_name);
/* Adds the key "ejection" to `endpoint` if `backend` is ejected or half-open. */
void health_status_add_endpoint_ejection(json_object *endpoint, const struct agent_status *agent,
                                         const struct route *route, const struct backend *backend);
