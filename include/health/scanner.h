/* Reads the conntrack table, within a CPU budget: periodically, to learn which nodes have
 * established connections, and for the inspections that the detector asks for. */
#pragma once

#include "health/connection_poller.h"
#include "health/inspection.h"
#include "netlink/async_dump.h"

enum scanner_phase {
    SCANNER_IDLE,
    SCANNER_PERIODIC_READ,
    SCANNER_FIRST_READ,
    SCANNER_BETWEEN_READS,
    SCANNER_SECOND_READ,
};

struct scanner {
    struct destinations *destinations;
    struct inspection inspection;
    struct connection_poller poller;
    struct connection_list read_connections; /* found by the current read, for `poller` */
    struct async_dump dump;
    enum scanner_phase phase;
    usec read_start_time;
    usec read_cost;         /* the CPU time of the last read */
    usec inspection_budget; /* a token bucket of CPU time, which may be negative */
    usec tick_time;
    struct log_filter failure_filter;
};

/* `scanner` must be all zero, and needs closing after a failure too. */
int scanner_open(struct scanner *scanner, struct destinations *destinations,
                 struct endpoint_probes *endpoint_probes, struct error *error);
/* Adds an established connection that may be newer than the last read. */
void scanner_record_connection(struct scanner *scanner, struct monitored_node *node,
                               const struct flow *flow, usec now);
void scanner_run_tick(struct scanner *scanner, usec now);
void scanner_close(struct scanner *scanner);
