/* The replies to /metrics and /metrics/slis. */
#pragma once

#include "agent/status.h"

/* Answers of /healthz or /livez. */
struct probe_counts {
    uint64_t passed, failed;
};

void metrics_write(const struct agent_status *agent, struct probe_counts healthz,
                   struct probe_counts livez, byte_vector *output);
void metrics_write_indicators(const struct agent_status *agent, byte_vector *output);
