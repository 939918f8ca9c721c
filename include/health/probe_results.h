/* The probes in flight. Their results go to the counters of peers and zones. */
#pragma once

#include "health/detector_state.h"

/* Sends a probe, unless PROBE_BUDGET is exhausted. */
void probe_results_send(struct detector *detector, struct peer *peer, enum probe_kind kind);
/* Records answers and timeouts, and closes the probes that are answered or lost. */
void probe_results_collect(struct detector *detector);
/* Closes the probes of `peer`, or all probes if it is NULL, without recording a result. */
void probe_results_cancel(struct detector *detector, const struct peer *peer);
