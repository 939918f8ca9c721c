/* The reply to `zoneproxy status`. */
#pragma once

#include "agent/status.h"
#include "server/connection_rates.h"

json_object *describe_status(const struct agent_status *agent,
                             const struct connection_rates *rates);

/* Service keys, in any order. */
struct affected_services {
    string_vector fallbacks, skips, refused;
};

struct affected_services status_list_affected_services(const struct router *router);

#define HEALTHY_SOURCE "API server"
/* Where the agent's objects come from, and what is wrong with that. */
const char *status_describe_source(const struct agent_status *agent);
