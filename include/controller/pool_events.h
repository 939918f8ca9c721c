/* The Events and log lines of a NodePoolDrain. */
#pragma once

#include "kube/event_poster.h"
#include "pool/pool_drain.h"

/* Reports how the status of `drain` differs from `previous`. */
void pool_events_post(struct event_poster *poster, const struct pool_drain *drain,
                      const struct pool_status *previous);
