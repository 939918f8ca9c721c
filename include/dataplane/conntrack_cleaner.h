/* Deletes the conntrack entries that a commit has made stale, and passes established TCP
 * connections to the resetter. It handles one datagram at a time between syncs, and checks each
 * entry against the table as it is then. */
#pragma once

#include "base/histogram.h"
#include "dataplane/resetter.h"
#include "netlink/async_dump.h"

/* The schedule of the passes over one protocol's entries. Times are monotonic. */
struct pass_schedule {
    uint8_t protocol;
    usec due; /* or NEVER */
    usec cooldown_end;
    bool includes_answered;            /* for TCP; the other protocols' passes always do */
    frontend_vector removed_frontends; /* since the last pass began */
};

struct conntrack_cleaner {
    const struct table *table;
    const frontend_vector *reset_backends; /* as in struct health */
    struct resetter *resetter;
    struct mnl_socket *socket;
    struct timer timer;
    struct pass_schedule schedules[PORT_PROTOCOL_COUNT];

    /* The pass that is running. */
    struct pass_schedule *current;
    struct async_dump dump;
    usec started_at;
    address_vector host_addresses;
    frontend_vector removed_frontends; /* sorted */
    frontend_vector unselected_backends;
    byte_vector deletions;
    size_t queued_count, deleted_count;

    uint64_t total_deleted_count;
    struct histogram durations;
};

void conntrack_cleaner_init(struct conntrack_cleaner *cleaner, const struct table *table,
                            struct resetter *resetter, struct mnl_socket *socket);
void conntrack_cleaner_release(struct conntrack_cleaner *cleaner);
/* The next passes also end the flows of these frontends. */
void conntrack_cleaner_add_removed(struct conntrack_cleaner *cleaner,
                                   const frontend_vector *frontends);
/* Call after a commit. */
void conntrack_cleaner_schedule(struct conntrack_cleaner *cleaner, enum stale_state stale);
