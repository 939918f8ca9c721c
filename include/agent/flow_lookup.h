/* Finds what a translated conntrack entry belongs to. */
#pragma once

#include "agent/state.h"

/* The active route of the flow's original destination, or NULL. */
const struct route *agent_match_route(const struct agent *agent, const struct flow *flow);
