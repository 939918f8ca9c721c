/* The spec.comment of a published outage: who reports it, and what the controller's probes saw. */
#pragma once

#include "outage/observations.h"

char *outage_comment_describe_zone(const struct observed_zone *zone, bool is_degraded, usec now);
char *outage_comment_describe_nodes(const struct observations *observations,
                                    const observed_node_vector *nodes, usec now);
