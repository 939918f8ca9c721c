/* Connects the drainer to the agent's shifts and to the slices of headless Services. */
#pragma once

#include "agent/state.h"

void drain_setup_start(struct agent *agent);
/* Call after each attempt to sync. */
void drain_setup_update(struct agent *agent);
/* During a pool drain, a hash of the reasons for which the changed Services' current plans keep
 * using shifted endpoints. It is 0 if there are none. */
uint64_t drain_setup_hash_exemptions(const struct agent *agent,
                                     const struct cluster_changes *changes);
void drain_setup_stop(struct agent *agent);
