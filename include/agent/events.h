/* The agent's Kubernetes Events. */
#pragma once

#include "agent/state.h"

/* The name of `event.object` is the object's key in the model, and its namespace is NULL. Does
 * nothing without an API server. */
void agent_post_event(struct agent *agent, struct event event);
/* The same for what this node has observed, which the message then says. */
void agent_post_observation(struct agent *agent, struct event event);
