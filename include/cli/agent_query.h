/* status, explain and events from this node's agent, over its control socket. Each returns the exit
 * status. */
#pragma once

#include "cli/inspection.h"

int show_agent_status(struct inspect_options *inspection);
int show_agent_explanation(struct inspect_options *inspection);
int show_agent_events(struct inspect_options *inspection);
