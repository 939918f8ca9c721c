/* The log lines, Events and statistics of a sync. */
#pragma once

#include "agent/state.h"

void report_shift_changes(const shift_set *before, const shift_set *after);
/* Conflicts between Services, refused Services, and zones beyond the limit. */
void report_plans(struct agent *agent, const struct plan_update *plans);
/* Both are for a successful sync. */
void report_sync(struct agent *agent, const struct cluster_changes *changes,
                 const struct commit_result *result, usec duration);
void report_first_sync(const struct agent *agent, usec duration);
