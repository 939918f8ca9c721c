/* Relates the agent's counts of connects to the shifts of pool drains. */
#pragma once

#include "health/connect_counts.h"
#include "health/connect_result.h"

struct agent;

void connect_report_record(struct agent *agent, const struct weighted_connect *connect);
/* Call after each selection of the active shifts, before the rules follow them. */
void connect_report_update_baselines(struct agent *agent);
/* Returns false for a shift of another source, and while connects cannot be sampled. */
bool connect_report_build(const struct agent *agent, const char *shift_name,
                          struct shift_connects *connects);
