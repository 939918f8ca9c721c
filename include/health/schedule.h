/* Chooses the peers to probe, within PROBE_BUDGET. */
#pragma once

#include "health/detector_state.h"

/* Refills the token buckets for the time `elapsed` since the last tick, and sends probes. */
void schedule_send_probes(struct detector *detector, usec elapsed);
