/* The connections that a drain will end. Scans of conntrack add them, and a sweep resets those that
 * are due, in batches between other events. */
#pragma once

#include "drain/connection_io.h"
#include "drain/flow_coverage.h"

/* It must not move while it is open. Times are monotonic. */
struct drain_queue {
    const struct flow_inputs *inputs;
    struct connection_io *io;
    struct queued_connection *connections;
    struct queued_connection *cursor; /* the next one in the running sweep, or NULL */
    usec earliest_due;                /* of those that this sweep has passed */
    struct timer timer;
};

void drain_queue_open(struct drain_queue *queue, const struct flow_inputs *inputs,
                      struct connection_io *io);
/* Adds or updates a connection that a scan has found, unless its shifts have no drain. */
void drain_queue_add(struct drain_queue *queue, const struct flow *flow,
                     const struct flow_coverage *coverage, usec scan_started_at);
/* Call after a scan. */
void drain_queue_start_sweep(struct drain_queue *queue);
void drain_queue_clear(struct drain_queue *queue);
void drain_queue_close(struct drain_queue *queue);
