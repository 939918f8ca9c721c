/* Whether external load balancers should send traffic to this node. */
#pragma once

#include "routing/inputs.h"

/* True if this node is shifted and another one can take its traffic. */
bool balancers_should_avoid_node(const struct routing_inputs *inputs);
/* Whether a ready endpoint shows that an unshifted node is available to balancers. */
bool balancers_have_unshifted_endpoint(const struct routing_inputs *inputs);
