/* The probes that measure zones rather than single peers: background probes and controls. */
#pragma once

#include "health/detector_state.h"

/* Sends the background probes that are due after `seconds`. */
void probe_sampling_send_background(struct detector *detector, double seconds);
/* Sends the control probes of one tick for the zones that have `needs_controls`. */
void probe_sampling_send_controls(struct detector *detector);
