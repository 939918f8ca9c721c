/* Connects the health monitor to the agent's plans, shifts, Events and node cache. */
#pragma once

#include "agent/state.h"

void health_setup_start(struct agent *agent);
/* Without detection and ejection, samples connects only during a pool drain. */
void health_setup_update(struct agent *agent);
void health_setup_stop(struct agent *agent);
