/* The conntrack events that the sampler needs: a fair sample of the new entries, and the deletions
 * of unanswered ones. The kernel deletes an entry at once if its only reply is a reset. */
#pragma once

#include "health/sample_rates.h"
#include "netlink/conntrack.h"
#include "netlink/subscription.h"

struct flow_events {
    struct subscription creations;
    struct sample_limits limits; /* of the filter that is attached */
    sample_key_vector keys;      /* of the creations since `update_time` */
    usec update_time;
    sample_key exempt_key; /* all of its flows are sampled until `exemption_end_time` */
    usec exemption_end_time;

    struct subscription deletions;
    struct reader deletion_reader;
    unsigned deletion_count; /* since `update_time` */
};

typedef VECTOR(struct flow) flow_vector;
typedef void creation_handler(void *context, const struct nlmsghdr *event, const struct flow *flow);

/* `events` needs closing after a failure too. */
int flow_events_open(struct flow_events *events, struct error *error);
/* `readable` must call flow_events_read_deletions(). */
int flow_events_watch_deletions(struct flow_events *events, struct callback readable,
                                struct error *error);
void flow_events_close(struct flow_events *events);

void flow_events_read_creations(struct flow_events *events, creation_handler *handle,
                                void *context);
/* The caller releases the result. */
flow_vector flow_events_read_deletions(struct flow_events *events);
/* Adapts the sampling to the rates since the last call. Call it about every 100 ms. */
void flow_events_update_limits(struct flow_events *events, usec now);
/* Samples all flows of `key` for a moment, unless that was done recently for any key. */
void flow_events_exempt_key(struct flow_events *events, sample_key key, usec now);
