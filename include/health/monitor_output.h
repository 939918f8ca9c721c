/* Copies the detector's state to `health` and to the monitor's counts. */
#pragma once

#include "health/monitor_state.h"

void monitor_update_output(struct health_monitor *monitor, usec now);
