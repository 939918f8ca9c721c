/* What the agent maintains on the host besides its own tables. */
#pragma once

#include "agent/state.h"

/* After the first commit, and after each later one. */
void host_setup_start(struct agent *agent);
void host_setup_update(struct agent *agent, const struct cluster_changes *changes,
                       const struct commit_result *result);
void host_setup_stop(struct agent *agent);
