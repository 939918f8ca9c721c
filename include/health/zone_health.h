/* The health state of each zone, and the choice of the shifted zone. A zone is shifted only while
 * it is the only unhealthy zone and this host's zone has low loss. Any other pattern is consistent
 * with a fault of this host's link. */
#pragma once

#include "health/detector_state.h"

/* Calls the zone_changed hook when a shift starts, ends or changes its cause. */
void zone_health_evaluate(struct detector *detector);
