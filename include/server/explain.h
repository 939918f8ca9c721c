/* The reply to `zoneproxy explain`: why each endpoint of a Service is in use or not, according to
 * its plan, and which elements are installed for it. */
#pragma once

#include "server/explain_frontend.h"
#include "server/headless_lookup.h"

/* NULL if `target` is no Service and no frontend. If `lookup` is not idle then, the result is still
 * unknown and the request should be repeated. `api` is NULL with manifests. */
json_object *explain_target(const struct explain_source *source, struct api *api,
                            struct headless_lookup *lookup, const char *target,
                            struct error *error);
/* The same for this node's agent. */
json_object *describe_service(const struct agent_status *agent, struct api *api,
                              struct headless_lookup *lookup, const char *target,
                              struct error *error);
