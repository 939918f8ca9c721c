/* All that a reconciler may read. It is plain data, so tests construct it without any I/O. */
#pragma once

#include "controller/arc.h"
#include "controller/node_reports.h"
#include "marking/mark_table.h"
#include "outage/outage_report.h"
#include "pool/pool_writes.h"
#include "routing/shifts.h"

struct arc_report {
    arc_shift_vector shifts;
    usec time; /* of the poll, on the wall clock */
};

struct controller_model {
    const struct cluster *cluster;
    shift_set active_shifts;
    usec now; /* on the wall clock */
    usec keep_expired;
    const struct agent_report *agent_reports;  /* a hash table by node name */
    selector_match_vector selector_matches;    /* only for selectors whose watch has synced */
    const struct arc_report *arc_report;       /* NULL unless the last poll of ARC succeeded */
    bool arc_report_is_new;                    /* true in the first scan after that poll */
    const struct outage_report *outage_report; /* NULL with --autoshift=false */
    const struct marking_report *marking;      /* has a coverage for each of `active_shifts` */
    const struct mark_table *mark_table;
    usec mark_interval;
    bool has_endpoints;            /* Services and EndpointSlices have been listed */
    pool_write_vector pool_writes; /* as of the last scan */
};
