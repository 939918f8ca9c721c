/* Scans conntrack while a shift is active or being rebalanced. Each scan counts the connections
 * that remain, and feeds the drain queue and the rebalancer. Otherwise it holds no memory. */
#pragma once

#include "drain/drain_queue.h"
#include "drain/rebalancer.h"

struct remaining_connections {
    char *identity; /* of the shift */
    uint32_t count;
};

struct drain_conditions {
    bool is_in_sync;                /* the kernel's rules follow the active shifts */
    bool has_all_slices;            /* false while the first list of `headless` is awaited */
    const struct cluster *headless; /* the slices of headless Services, or NULL */
};

enum scan_state {
    SCAN_NOT_RUNNING,
    SCAN_RUNNING,
    SCAN_OUTDATED, /* it runs to its end, but the shifts have changed since it began */
};

/* It must not move while it is open. Times are monotonic. */
struct drainer {
    struct flow_inputs inputs;
    struct drain_conditions conditions;
    uint64_t shift_version, routing_version, mark_version;
    address_vector host_addresses;
    struct marked_endpoints marked;
    struct direct_clients direct_clients;
    struct connection_io io;
    struct drain_queue queue;
    struct rebalancer rebalancer;
    VECTOR(struct remaining_connections) remaining; /* from the last complete scan */

    enum scan_state scan_state;
    struct async_dump dump;
    struct timer scan_timer;
    uint32_t *scan_counts;  /* for each active shift */
    usec scan_requested_at; /* or NEVER */
    usec scan_started_at, scan_finished_at, reported_at;
    usec cpu_time_at_scan_start, scan_cpu_time;
    struct log_filter error_filter;
};

void drainer_open(struct drainer *drainer, const struct routing_inputs *routing,
                  const struct router *router, struct dataplane *dataplane);
/* Call when `conditions` change, and after each selection of the active shifts. */
void drainer_update(struct drainer *drainer, struct drain_conditions conditions);
/* Discards the counts and scans soon. Call when further connections may have become covered. */
void drainer_expire_counts(struct drainer *drainer);
/* NULL until this version of the shift has been counted. */
const struct remaining_connections *drainer_find_remaining(const struct drainer *drainer,
                                                           const struct active_shift *shift);
void drainer_close(struct drainer *drainer);
