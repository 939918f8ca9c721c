/* Decides when another node's Node is read again. The agent does not watch those, so this is how it
 * learns of a late or new address, and of a Node that turns unready or is deleted. */
#pragma once

#include "health/monitored_nodes.h"

/* Call at least once a second for each node. */
bool node_refresh_take_due(struct monitored_node *node, usec now);
