/* The NodePoolDrains in `status --cluster` and `events --cluster`. A cluster without their CRD has
 * none. */
#pragma once

#include "cli/cluster_session.h"
#include "cli/timeline.h"

/* Sets the list "poolDrains" of `status` to the unfinished ones, unless they are unknown. */
void cluster_drains_add_status(struct cluster_session *session, json_object *status);
/* One line for each. */
void cluster_drains_print(json_object *status);
void cluster_drains_add_steps(struct cluster_session *session, struct timeline *timeline);
