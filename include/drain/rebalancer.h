/* Remembers the shifts with rebalanceSeconds, and when one has ended, runs rounds of resets for its
 * target. Each round starts with a scan of conntrack. */
#pragma once

#include "drain/connection_io.h"
#include "drain/pool_set.h"

/* It must not move while it is open. */
struct rebalancer {
    const struct flow_inputs *inputs;
    struct connection_io *io;
    struct callback round_finished;
    struct rebalance *rebalances;
    uint64_t shift_fingerprint; /* as of the last rebalancer_record_shifts() */
    struct timer timer;
};

void rebalancer_open(struct rebalancer *rebalancer, const struct flow_inputs *inputs,
                     struct connection_io *io, struct callback round_finished);
/* Call when the active shifts have changed. */
void rebalancer_record_shifts(struct rebalancer *rebalancer);
/* Call after each change of the cluster, because a shift can be changed and deleted between two
 * syncs. */
void rebalancer_record_durations(struct rebalancer *rebalancer);
/* Starts the rebalances whose shifts have ended, and removes those whose time is over. */
void rebalancer_update(struct rebalancer *rebalancer);
bool rebalancer_is_running(const struct rebalancer *rebalancer);
/* When the next round needs a scan, on the monotonic clock, or NEVER. */
usec rebalancer_get_scan_time(const struct rebalancer *rebalancer);
void rebalancer_begin_scan(struct rebalancer *rebalancer);
void rebalancer_add_flow(struct rebalancer *rebalancer, const struct flow *flow);
void rebalancer_finish_scan(struct rebalancer *rebalancer);
/* Ends the running rounds, whose counts or shares are no longer valid. */
void rebalancer_cancel_rounds(struct rebalancer *rebalancer);
void rebalancer_close(struct rebalancer *rebalancer);
