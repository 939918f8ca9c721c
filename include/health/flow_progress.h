/* Compares two reads of the conntrack entries that a node takes part in. One read cannot tell a
 * stalled connection from a busy upload, because both have unacknowledged data, nor an answer from
 * an unanswered keepalive, because both refresh the timeout. It does no I/O. */
#pragma once

#include "netlink/conntrack.h"

/* The end of a flow that the node is at. */
enum flow_side { SIDE_BACKEND, SIDE_CLIENT };

enum flow_progress {
    FLOW_SILENT,
    FLOW_RECEIVED, /* a packet has come from the node */
    FLOW_STALLED,  /* none has, although its backend has data to acknowledge */
};

/* The first read. All zero is valid. */
typedef VECTOR(struct flow_baseline) flow_baselines;

void flow_baselines_add(flow_baselines *baselines, const struct flow *flow, enum flow_side side);
/* Call between the two reads. */
void flow_baselines_sort(flow_baselines *baselines);
enum flow_progress flow_get_progress(const flow_baselines *baselines, const struct flow *flow,
                                     enum flow_side side);
