/* Derives the Events of ZoneShifts from their stored status, without I/O. */
#pragma once

#include "kube/event_poster.h"

/* The caller sets the first two members, and zeroes the others. */
struct transition_tracker {
    void (*emit)(void *context, const struct event *event);
    void *context;

    struct tracked_shift *by_uid;
    bool has_baseline;
};

/* Emits an Event for each change since the last call. The first call only records the statuses,
 * because the previous leader has reported them. `now` is on the wall clock. */
void transition_tracker_update(struct transition_tracker *tracker, const struct cluster *cluster,
                               usec now);
void transition_tracker_release(struct transition_tracker *tracker);
