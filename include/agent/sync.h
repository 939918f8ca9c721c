/* Carries the cluster's changes through routing to the kernel. */
#pragma once

#include "agent/state.h"

void sync_open(struct agent *agent);
void sync_close(struct agent *agent);
void sync_request(void *agent);
/* Runs a requested or deferred sync now. */
void sync_run_pending(struct agent *agent);
