/* Reads the summary of the agents' findings from the controller's Lease. */
#pragma once

#include "cli/cluster_session.h"
#include "survey/summary.h"

/* Returns the summary, with its `oldestReportSeconds` counted up to now. If there is none, returns
 * NULL and records `subject` as unknown. */
json_object *cluster_findings_read(struct cluster_session *session, const char *subject);
/* A predicate for a node in that state, such as "did not answer the controller". */
const char *describe_agent_state(enum agent_state state);
/* The entry of the agents in `state`, or NULL. */
json_object *cluster_findings_find_state(json_object *summary, enum agent_state state);
