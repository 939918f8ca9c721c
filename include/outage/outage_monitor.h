/* Confirms the outages that agents report, with probes of its own. */
#pragma once

#include "cluster/cluster.h"
#include "outage/outage_report.h"

struct outage_settings {
    uint16_t health_port, probe_port;
};

struct outage_monitor;

/* `cluster` holds all Nodes and ZoneShifts. Calls `changed` when
 * the report has changed. */
struct outage_monitor *outage_monitor_open(const struct cluster *cluster,
                                           struct outage_settings settings,
                                           struct callback changed);
const struct outage_report *outage_monitor_get_report(const struct outage_monitor *monitor);
/* Accepts NULL. */
void outage_monitor_free(struct outage_monitor *monitor);
