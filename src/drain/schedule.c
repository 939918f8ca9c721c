#include "drain/schedule.h"

#include <sys/param.h>

constexpr usec MAX_SPREAD = 10 * SECOND;
/* The first scan of a drain has begun by then, so what it finds is not late. */
constexpr usec FIRST_SCAN_TIMEOUT = SECOND;
/* Past the deadline, the conntrack cleaner resets translated connections within this time. */
constexpr usec CLEANER_TIMEOUT = SECOND;
constexpr usec MIN_IDLE_TIMEOUT = 100 * MILLISECOND;
constexpr usec MIN_CHECK_INTERVAL = 10 * MILLISECOND;
/* 5,000 idle checks a second. */
constexpr usec CHECK_INTERVAL_PER_CONNECTION = 200;

static usec get_spread(usec drain) {
    return MIN(drain / 10, MAX_SPREAD);
}

/* The last tenth of the spread is a margin, so that every reset has arrived by the deadline. */
static usec get_reset_time(usec started_at, usec drain, uint16_t offset) {
    usec spread = get_spread(drain);
    return started_at + drain - spread + (spread - spread / 10) * offset / UINT16_MAX;
}

usec drain_get_first_reset_time(const struct active_shift *shift) {
    return shift->drain == NEVER ? NEVER : get_reset_time(shift->drain_started_at, shift->drain, 0);
}

static usec get_connection_reset_time(const struct active_shift *shift,
                                      struct drained_connection connection) {
    if (shift->drain == NEVER)
        return NEVER;
    usec late_after =
        MAX(drain_get_first_reset_time(shift), shift->drain_started_at + FIRST_SCAN_TIMEOUT);
    if (connection.is_direct && connection.first_seen_at > late_after)
        return get_reset_time(connection.first_seen_at, MAX(shift->drain, MIN_LATE_DRAIN),
                              connection.offset);
    if (!connection.is_direct && connection.first_seen_at >= shift_get_drain_deadline(shift))
        return connection.first_seen_at + CLEANER_TIMEOUT;
    return get_reset_time(shift->drain_started_at, shift->drain, connection.offset);
}

void drain_schedule_add_shift(struct drain_schedule *schedule, const struct active_shift *shift,
                              struct drained_connection connection) {
    usec reset_at = get_connection_reset_time(shift, connection);
    usec idle_timeout = MAX(shift->drain_idle, MIN_IDLE_TIMEOUT);
    schedule->reset_at = MIN(schedule->reset_at, reset_at);
    schedule->idle_timeout = MIN(schedule->idle_timeout, idle_timeout);
}

enum drain_action drain_get_action(struct drain_schedule schedule, struct activity activity,
                                   usec now) {
    if (now >= schedule.reset_at)
        return DRAIN_RESET_AT_DEADLINE;
    bool is_idle =
        activity.last_sender == LAST_SENDER_BACKEND && activity.idle_time >= schedule.idle_timeout;
    return is_idle ? DRAIN_RESET_IDLE : DRAIN_KEEP;
}

usec drain_get_next_check_time(struct drain_schedule schedule, struct activity activity,
                               size_t connection_count, usec now) {
    if (schedule.idle_timeout == NEVER)
        return schedule.reset_at;
    usec delay = schedule.idle_timeout;
    if (activity.last_sender == LAST_SENDER_BACKEND)
        delay -= activity.idle_time;
    usec min_delay =
        MAX(MIN_CHECK_INTERVAL, (usec)connection_count * CHECK_INTERVAL_PER_CONNECTION);
    usec check_at = now + MAX(delay, min_delay);
    return MIN(check_at, schedule.reset_at);
}
