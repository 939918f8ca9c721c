/* Reports whether new connections are answered. It queries each sampled conntrack entry after a
 * delay. */
#pragma once

#include "health/connect_result.h"
#include "health/flow_events.h"

struct connect_sampler_hooks {
    /* Whether the result of a new flow that is not translated is needed. */
    bool (*needs_direct_flow)(void *context, const struct flow *flow);
    void (*report)(void *context, const struct connect_result *result);
    void (*count)(void *context, const struct weighted_connect *connect);
    void *context;
};

struct connect_sampler {
    struct connect_sampler_hooks hooks;
    struct flow_events events;
    struct mnl_socket *query_socket;
    struct timer timer;
    usec next_start_time;          /* no later than the start of any flow that has not been read */
    VECTOR(struct sample) samples; /* in the order of their start times */
    struct replying_frontend *replying_frontends; /* UDP destinations that have sent a reply */
};

/* `sampler` must be all zero, and needs closing after a failure too. Without `reports_refusals` the
 * kernel has less work for each flow, and a refused connect reaches only `count`. */
int connect_sampler_open(struct connect_sampler *sampler, struct connect_sampler_hooks hooks,
                         bool reports_refusals, struct error *error);
void connect_sampler_close(struct connect_sampler *sampler);
