/* Measures the traffic of Services until the last request expires. Periodic conntrack dumps supply
 * the flows that exist, and destroy events the final counters of those that end in between. */
#pragma once

#include "netlink/async_dump.h"
#include "netlink/subscription.h"
#include "traffic/cross_zone_backends.h"
#include "traffic/flow_table.h"
#include "traffic/service_stats.h"

enum traffic_consumer { CONSUMER_TOP, CONSUMER_METRICS, CONSUMER_COUNT };

struct flow_attribution {
    const char *service_key; /* NULL if the flow belongs to no Service */
    enum backend_locality locality;
};

enum dump_phase {
    DUMP_IDLE,
    DUMP_READING_ENTRIES,
    /* The entries are complete, but events from before the last one may still be queued. */
    DUMP_DRAINING_EVENTS,
};

/* All zero while the meter is stopped. */
struct measurement {
    struct flow_table flows;
    struct cross_zone_backends backends;
    struct service_stats stats;
    struct traffic_counts other_series; /* for series_update() */
    uint64_t overrun_count;             /* times that the kernel has dropped events */
    bool has_recent_overrun;            /* in the last finished interval */
    uint64_t finished_overrun_count;    /* `overrun_count` at the end of that interval */
    /* Open connections without byte counters, in the last dump and in the running one. */
    uint64_t unaccounted_count, pending_unaccounted_count;

    usec expiry_times[CONSUMER_COUNT];
    enum dump_phase dump_phase;
    struct timer event_timer, dump_timer;
    struct sampling filter_sampling;  /* of the filter that is attached */
    VECTOR(struct flow) dumped_flows; /* of one datagram */
    usec dump_end_time;
    usec dump_cpu_time; /* of the last dump; it sets the cooldown before the next */
};

/* The caller sets `attribute_flow` and `context`, and zeroes the rest. It must not move. */
struct traffic_meter {
    struct flow_attribution (*attribute_flow)(void *context, const struct flow *flow);
    void *context;

    struct measurement measurement;
    /* The first request opens their sockets. They stay open, because close() can block. */
    struct subscription deletions;
    struct async_dump dump;
    struct log_filter dump_failure;
};

/* Starts a measurement, or extends the running one by the consumer's timeout. */
int traffic_meter_request(struct traffic_meter *meter, enum traffic_consumer consumer,
                          struct error *error);
void traffic_meter_close(struct traffic_meter *meter);
