/* Which agents the controller asks for their reports. It polls them in rotation, faster after a new
 * suspicion, and returns to those that have reported something. No I/O. */
#pragma once

#include "outage/observations.h"

/* All zero is valid. */
struct poll_schedule {
    size_t next_index; /* in `ordered_nodes` */
    usec next_time;    /* of the rotation's next poll */
};

/* Appends at most `limit` nodes that are due for a poll, and records that it is sent. */
void poll_schedule_select(struct poll_schedule *schedule, struct observations *observations,
                          usec now, size_t limit, observed_node_vector *nodes);
