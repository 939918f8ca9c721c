/* One inspection of the nodes whose probes fail, as detector.h describes it. The caller reads the
 * conntrack table, once or twice. */
#pragma once

#include "health/destinations.h"
#include "health/endpoint_probes.h"
#include "health/flow_progress.h"

struct inspection {
    /* The caller sets these three and zeroes the rest. */
    struct destinations *destinations;
    struct endpoint_probes *endpoint_probes;
    struct mnl_socket *socket; /* for deletions */

    unsigned short random_state[3];
    usec start_time;
    VECTOR(struct inspected_node) nodes;
    VECTOR(struct inspected_address) addresses; /* sorted */
    flow_baselines baselines;
    bool needs_second_read; /* the first found an open connection or an answered UDP flow */
    /* The timeouts that conntrack gives an entry with unacknowledged data, in ascending order. */
    int64_t stall_timeouts[2];
};

/* Includes every node that needs an inspection. */
void inspection_begin(struct inspection *inspection, usec now);
void inspection_visit_first(struct inspection *inspection, const struct flow *flow);
void inspection_end_first_read(struct inspection *inspection);
void inspection_visit_second(struct inspection *inspection, const struct nlmsghdr *entry,
                             const struct flow *flow, usec now);
/* Reports the results to the detector, and moves pending connects if it asks for that. */
void inspection_finish(struct inspection *inspection);
/* Ends it without a result. */
void inspection_cancel(struct inspection *inspection);
