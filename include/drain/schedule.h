/* When a drain resets one connection. It does no I/O, and all times are monotonic. */
#pragma once

#include "dataplane/activity_table.h"
#include "routing/shifts.h"

/* The least time that a direct connection gets if it appears after the resets have begun. */
constexpr usec MIN_LATE_DRAIN = 5 * SECOND;

struct drained_connection {
    usec first_seen_at; /* the start of the first scan that found it covered by a shift */
    uint16_t offset;    /* uniformly distributed; its position among the resets at a deadline */
    bool is_direct;
};

struct drain_schedule {
    usec reset_at;     /* or NEVER */
    usec idle_timeout; /* or NEVER */
};

constexpr struct drain_schedule NO_DRAIN = {.reset_at = NEVER, .idle_timeout = NEVER};

enum drain_action { DRAIN_KEEP, DRAIN_RESET_IDLE, DRAIN_RESET_AT_DEADLINE };

/* When the resets for the deadline of `shift` begin, or NEVER. */
usec drain_get_first_reset_time(const struct active_shift *shift);
/* Adds a shift that covers the connection. The earliest times of all such shifts apply. */
void drain_schedule_add_shift(struct drain_schedule *schedule, const struct active_shift *shift,
                              struct drained_connection connection);
enum drain_action drain_get_action(struct drain_schedule schedule, struct activity activity,
                                   usec now);
/* After DRAIN_KEEP, when to ask again, or NEVER. `connection_count` is the number of drained
 * connections, which bounds the rate of all idle checks together. */
usec drain_get_next_check_time(struct drain_schedule schedule, struct activity activity,
                               size_t connection_count, usec now);
