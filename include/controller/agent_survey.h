/* Polls the agent of each Ready node for its findings, whether or not a shift is active. That also
 * finds the agents that would apply a partial shift in full, before one starts. */
#pragma once

#include "cluster/cluster.h"

/* On the controller's Lease. Its value is a JSON object: `outdatedCount`, the first
 * `outdatedNodes`, and the `unknownCount` of Ready nodes that have not answered. */
#define AGENT_SURVEY_ANNOTATION "zoneproxy.io/agents"
/* The identity of the controller that wrote the Lease's annotations. A controller that predates the
 * survey renews the Lease with those of its predecessor, which then no longer change. */
#define SURVEY_AUTHOR_ANNOTATION "zoneproxy.io/surveyed-by"

struct agent_survey;
struct lease;

/* The results go into the annotations AGENT_SURVEY_ANNOTATION and SUMMARY_ANNOTATION of `lease`. */
struct agent_survey *agent_survey_open(const struct cluster *cluster, uint16_t port,
                                       struct lease *lease);
/* Accepts NULL. Empties the annotations, so that no later claim of the Lease republishes them. */
void agent_survey_free(struct agent_survey *survey);
