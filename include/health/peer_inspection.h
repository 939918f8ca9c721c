/* When a peer needs an inspection, and how long the result is valid. */
#pragma once

#include "health/detector_state.h"

bool peer_inspection_is_due(const struct detector *detector, const struct peer *peer);
/* Whether a recent inspection, which began during the current loss test, found no life. */
bool peer_inspection_is_valid(const struct detector *detector, const struct peer *peer);
