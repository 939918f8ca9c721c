/* Socket filters for conntrack events. The kernel drops what they reject without waking the agent.
 */
#pragma once

#include "health/sample_rates.h"
#include "netlink/conntrack.h"

sample_key flow_get_sample_key(const struct flow *flow);

/* Both return 0 or a negative errno. This one passes a random sample, according to `limits`. */
int event_filter_attach_sampling(int fd, const struct sample_limits *limits);
/* Passes the events of translated TCP entries that saw no reply, unless a program caused them. */
int event_filter_attach_unanswered(int fd);
