/* Both tables, and the transaction that brings the kernel in line with them. */
#pragma once

#include "dataplane/affinity_cleaner.h"
#include "dataplane/conntrack_cleaner.h"
#include "dataplane/drift.h"
#include "dataplane/heartbeat.h"
#include "dataplane/rejected_frontends.h"

#define KERNEL_ADVICE                                                                              \
    "the kernel lacks a feature; use Linux 5.15 or later with nft_chain_nat, nft_nat, nft_masq, "  \
    "nft_ct, nft_numgen, nft_fib and nft_reject"

struct dataplane {
    struct mnl_socket *socket;
    bool enabled[FAMILY_COUNT];
    struct table tables[FAMILY_COUNT];
    struct conntrack_cleaner conntrack_cleaners[FAMILY_COUNT];
    struct resetter resetters[FAMILY_COUNT];
    uint64_t reset_version; /* of `health` at the last dataplane_schedule_resets() */
    struct affinity_cleaner affinity_cleaners[FAMILY_COUNT];
    struct heartbeat heartbeats[FAMILY_COUNT];
    struct rejected_frontends rejected;
    struct drift_watch drift;
    struct callback needs_commit; /* a repair is due */
    struct timer repair_timer;
    usec repair_allowed_at;
    uint64_t repair_count;
    bool has_committed;
};

struct dataplane_delta {
    struct table_delta tables[FAMILY_COUNT];
};

struct commit_result {
    bool changed_rules;
    bool was_full_sync[FAMILY_COUNT];
};

/* Opens a socket that may change nftables, or says what is missing. */
int dataplane_connect(struct mnl_socket **socket, struct error *error);
int dataplane_open(struct dataplane *dataplane, struct error *error);
/* Leaves the rules in place. */
void dataplane_close(struct dataplane *dataplane);
/* Each delta must be committed before the next is made. */
struct dataplane_delta dataplane_diff(struct dataplane *dataplane,
                                      const struct plan_update *update);
/* Releases `delta`. After a failure the kernel has its last good rules, and the next commit is a
 * full sync. */
int dataplane_commit(struct dataplane *dataplane, struct dataplane_delta *delta,
                     struct commit_result *result, struct error *error);
/* Enables resets, or logs why they are not available. `health` must outlive the dataplane, which
 * reads its current `reset_backends`: a removal from that list causes no sync. */
void dataplane_enable_resets(struct dataplane *dataplane, const struct health *health);
/* Call after each successful commit. */
void dataplane_schedule_resets(struct dataplane *dataplane, const struct health *health);
/* The number of TCP connections that were reset since the start. */
uint64_t dataplane_get_reset_count(const struct dataplane *dataplane, enum reset_cause cause);
/* Deletes a table of each family, where it exists. Returns how many did. */
int dataplane_delete_tables(struct mnl_socket *socket, const char *name, struct error *error);
