/* Connects the traffic meter to the plans. */
#pragma once

#include "agent/state.h"

/* Opens nothing: the meter starts with its first request. */
void traffic_setup_initialize(struct agent *agent);
