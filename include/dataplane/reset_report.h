/* Counts reset connections, and summarises them in the event log. */
#pragma once

#include "dataplane/reset_cause.h"
#include "netlink/conntrack.h"

struct reset_summary {
    size_t connection_count;
    string_vector backend_names; /* the first few */
    bool has_more_backends;
};

/* All zero is valid. */
struct reset_report {
    uint64_t total_counts[RESET_CAUSE_COUNT];
    struct reset_summary summaries[RESET_CAUSE_COUNT]; /* since the last flush */
};

void reset_report_add(struct reset_report *report, enum reset_cause cause, const struct flow *flow);
/* Appends an event for each cause that has had a reset since the last call. */
void reset_report_flush(struct reset_report *report);
