/* The transitions of peers into and out of PEER_UNREACHABLE. */
#pragma once

#include "health/detector_state.h"

/* Calls the peer_changed hook for each transition, and updates `peer_counts`. */
void peer_health_evaluate(struct detector *detector);
/* Whether `peer` meets every condition for PEER_UNREACHABLE, except perhaps for a sign. */
bool peer_health_is_unresponsive(const struct detector *detector, const struct peer *peer);
