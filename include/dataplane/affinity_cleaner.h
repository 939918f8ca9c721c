/* Deletes the affinity entries that a commit has made stale. A pass dumps the map between syncs,
 * and then deletes what it found. If the map is large, the filter is installed meanwhile. */
#pragma once

#include "dataplane/affinity_filter.h"
#include "dataplane/stale_flows.h"
#include "netlink/async_dump.h"

enum affinity_phase { AFFINITY_IDLE, AFFINITY_DUMPING, AFFINITY_DELETING };

struct affinity_cleaner {
    const struct table *table;
    struct mnl_socket *socket;
    /* Called when stale entries no longer direct new flows. */
    struct callback entries_disabled;

    enum affinity_phase phase;
    struct timer timer;
    usec due; /* of the next pass, on the monotonic clock; or NEVER */
    unsigned remaining_repeats;
    struct affinity_filter filter;
    struct log_filter filter_failure;

    struct async_dump dump;
    address_vector host_addresses;
    size_t dumped_count;
    VECTOR(struct set_key) stale_keys;
};

void affinity_cleaner_init(struct affinity_cleaner *cleaner, const struct table *table,
                           struct mnl_socket *socket, struct callback entries_disabled);
void affinity_cleaner_release(struct affinity_cleaner *cleaner);
/* Call after each commit that changed the table. */
void affinity_cleaner_handle_commit(struct affinity_cleaner *cleaner, enum stale_state stale,
                                    bool was_full_sync);
