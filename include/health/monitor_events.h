/* The detector's hooks that report its decisions. Their context is the health monitor. */
#pragma once

#include "health/monitor_state.h"

void monitor_report_peer(void *monitor, struct peer *peer, const char *evidence);
void monitor_report_reset(void *monitor, struct peer *peer, const char *evidence);
void monitor_report_zone(void *monitor, const struct peer_zone *zone, const char *evidence);
void monitor_report_suppression(void *monitor, const char *evidence);
