/* status, explain and events from the API server alone. Each returns the exit status. */
#pragma once

#include "cli/inspection.h"

int show_cluster_status(struct inspect_options *inspection);
int show_node_explanation(struct inspect_options *inspection);
int show_cluster_events(struct inspect_options *inspection);
