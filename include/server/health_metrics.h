/* The metrics of failure detection, resets and ejections. */
#pragma once

#include "agent/status.h"
#include "server/exposition.h"

void health_metrics_write(struct exposition *out, const struct agent_status *agent);
