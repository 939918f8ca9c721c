/* What routing and the rules need to know about this node. */
#pragma once

#include "config/config.h"
#include "dataplane/dataplane.h"
#include "routing/inputs.h"

/* Reads `inputs->cluster`, and sets the node's members of `inputs` and the tables' settings. */
void node_settings_apply(const struct config *config, struct routing_inputs *inputs,
                         struct dataplane *dataplane);
