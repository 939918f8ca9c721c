/* Whether more connects fail outside a shift's target than before the shift. It does no I/O. */
#pragma once

#include "controller/node_reports.h"

/* Returns one sentence with the figures, which the caller frees, if the failed share of all
 * connects has significantly risen by more than `tolerance_percent` points, or an agent reports an
 * ejected endpoint or a failing frontend. Otherwise, and for a `tolerance_percent` of 100, returns
 * NULL. `reports` is a hash table. Agents that report nothing for `shift_name` are ignored. */
char *connect_trend_describe_failure(const struct agent_report *reports, const char *shift_name,
                                     unsigned tolerance_percent);
