/* Reads and resets single connections of both families. */
#pragma once

#include "dataplane/activity_table.h"
#include "dataplane/dataplane.h"
#include "drain/connection_key.h"

/* A batch handles at most this many connections, then yields to the event loop. */
constexpr int CONNECTIONS_PER_BATCH = 4;
/* From the start of one batch to that of the next, so a backlog is worked off without sleeping. */
constexpr usec BATCH_INTERVAL = MILLISECOND / 8;
/* After connection_io_can_reset() has failed. */
constexpr usec RESET_BACKLOG_DELAY = 50 * MILLISECOND;

struct connection_io {
    struct dataplane *dataplane;
    struct activity_table activity_tables[FAMILY_COUNT];
};

void connection_io_init(struct connection_io *io, struct dataplane *dataplane);
/* Returns false if the connection has ended. */
bool connection_io_read_flow(const struct connection_io *io, const struct connection_key *key,
                             struct flow *flow);
/* A connection that is half-closed or has unacknowledged data reads as LAST_SENDER_CLIENT. */
struct activity connection_io_read_activity(const struct connection_io *io,
                                            const struct flow *flow);
/* Records the activity of all connections to the flow's backend, after the next commit. */
void connection_io_watch(struct connection_io *io, const struct flow *flow);
void connection_io_commit_watches(struct connection_io *io);
void connection_io_stop_watching(struct connection_io *io);
/* False without CAP_NET_RAW. */
bool connection_io_supports_resets(const struct connection_io *io, const struct flow *flow);
/* False while too many resets await their retries. */
bool connection_io_can_reset(const struct connection_io *io);
void connection_io_reset(struct connection_io *io, const struct flow *flow,
                         struct reset_order order);
/* Writes the resets since the last call to the event log. */
void connection_io_report_resets(struct connection_io *io);
