/* Correlated outages. When several peers begin to fail together, a sweep probes every peer that has
 * endpoints or is in use. Once several are marked on the evidence of clients, the outage is
 * confirmed, and less evidence suffices for the others. */
#pragma once

#include "health/detector_state.h"

/* Records that a peer was marked unreachable on the evidence of clients. */
void outage_record_client_mark(struct detector *detector);
/* Starts a sweep if one is due. */
void outage_evaluate(struct detector *detector);
bool outage_is_confirmed(const struct detector *detector);
bool outage_is_sweeping(const struct detector *detector);
