/* Connects the ejector to the sampled connects, to routing, and to the log and Events. */
#pragma once

#include "agent/state.h"

/* Does nothing if ejection is disabled, and then the other two do nothing either. */
void ejection_setup_start(struct agent *agent);
void ejection_setup_stop(struct agent *agent);
void ejection_setup_record(struct agent *agent, const struct connect_result *result);
