#include "survey/survey_schedule.h"

#include <sys/param.h>

static const size_t concurrency_limits[SURVEY_QUEUE_COUNT] = {[QUEUE_ANSWERING] = 128,
                                                              [QUEUE_SILENT] = 32};
/* After a late timer, the rotation makes up for at most this much time. */
constexpr usec MAX_BACKLOG = 20 * MILLISECOND;

void survey_schedule_add(struct survey_schedule *schedule, struct survey_slot *slot, void *owner) {
    *slot = (struct survey_slot){.owner = owner, .queue = QUEUE_ANSWERING};
    DL_PREPEND(schedule->queues[slot->queue], slot);
}

void survey_schedule_remove(struct survey_schedule *schedule, struct survey_slot *slot) {
    if (slot->due_time == NEVER)
        schedule->active_counts[slot->queue]--;
    else
        DL_DELETE(schedule->queues[slot->queue], slot);
}

/* The most overdue slot of the queues that are below their limit, or NULL. */
static struct survey_slot *find_next_slot(const struct survey_schedule *schedule) {
    struct survey_slot *next = nullptr;
    for (enum survey_queue queue = 0; queue < SURVEY_QUEUE_COUNT; queue++) {
        struct survey_slot *first = schedule->queues[queue];
        if (first && schedule->active_counts[queue] < concurrency_limits[queue] &&
            (!next || first->due_time < next->due_time))
            next = first;
    }
    return next;
}

usec survey_schedule_get_deadline(const struct survey_schedule *schedule) {
    const struct survey_slot *slot = find_next_slot(schedule);
    return slot ? MAX(slot->due_time, schedule->next_poll_time) : NEVER;
}

void *survey_schedule_start_poll(struct survey_schedule *schedule, usec now) {
    struct survey_slot *slot = find_next_slot(schedule);
    if (!slot || survey_schedule_get_deadline(schedule) > now)
        return nullptr;
    DL_DELETE(schedule->queues[slot->queue], slot);
    slot->due_time = NEVER;
    schedule->active_counts[slot->queue]++;
    schedule->next_poll_time =
        MAX(schedule->next_poll_time, now - MAX_BACKLOG) +
        (now < schedule->busy_until ? SURVEY_BUSY_INTERVAL : SURVEY_IDLE_INTERVAL);
    return slot->owner;
}

void survey_schedule_finish_poll(struct survey_schedule *schedule, struct survey_slot *slot,
                                 enum survey_queue queue, usec now) {
    assert(slot->due_time == NEVER && schedule->active_counts[slot->queue]);
    schedule->active_counts[slot->queue]--;
    slot->queue = queue;
    slot->due_time = now + SURVEY_AGENT_PERIOD;
    DL_APPEND(schedule->queues[queue], slot);
}

void survey_schedule_record_change(struct survey_schedule *schedule, usec now) {
    schedule->busy_until = now + SURVEY_BUSY_DURATION;
}
