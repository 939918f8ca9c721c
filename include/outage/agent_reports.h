/* The reports of agents. Each zone and node keeps only as many as publishing requires. No I/O. */
#pragma once

#include "outage/observations.h"

/* The reply of one agent to GET /outages. */
struct agent_outages {
    const char *zone; /* or NULL */
    bool is_degraded;
    string_vector nodes;
};

void agent_reports_record(struct observations *observations, const char *agent_node_name,
                          const struct agent_outages *outages, usec now);
/* The agents that report `target`, at most REQUIRED_REPORTER_COUNT. */
unsigned agent_reports_count(const struct outage_target *target, usec now);
/* Whether one of them reports only packet loss. */
bool agent_reports_have_degradation(const struct outage_target *target, usec now);
/* Appends the node names of those agents that `names` does not contain yet. */
void agent_reports_list_reporters(const struct outage_target *target, usec now,
                                  string_vector *names);
/* The same for `node`, with the agents that report its zone unreachable, which omit its nodes. */
void agent_reports_list_node_reporters(const struct observed_node *node, usec now,
                                       string_vector *names);
