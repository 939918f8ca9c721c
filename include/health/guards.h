/* The guards against faults of this host, and the reporting of `suppression`. */
#pragma once

#include "health/detector_state.h"

/* Whether an answer from a reference proves connectivity: at most half of all nodes are silent. */
bool guards_accept_references(const struct detector *detector);
/* The last tick in which an answer proved that this host has connectivity. */
usec guards_get_connectivity_time(const struct detector *detector);
/* Returns the guard that forbids all marks, resets and shifts now, or SUPPRESSION_NONE. */
enum suppression guards_check_host(const struct detector *detector);
/* Updates the estimate of local loss, and ends a suppression that was not reported recently. */
void guards_update(struct detector *detector);
/* Reports that `guard` holds back a node of `zone`, or `zone` itself, in this tick. */
void guards_report_suppression(struct detector *detector, enum suppression guard,
                               const struct peer_zone *zone);
