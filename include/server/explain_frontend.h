/* One frontend of an explanation: why each endpoint is in use or not, according to its plan. */
#pragma once

#include "agent/status.h"

struct explain_source {
    const struct cluster *cluster; /* its `self` is the node */
    const shift_set *shifts;
    const struct router *router;
    const bool *enabled_families; /* one for each family */
    /* Adds the installed elements and the evidence of failures. NULL for another node. */
    const struct agent_status *agent;
};

/* Appends to the list "frontends" of `description`. */
void explain_add_frontend(json_object *description, const struct explain_source *source,
                          const struct route *route);
