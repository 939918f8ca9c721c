/* Decides which agent is polled next, without I/O. */
#pragma once

#include "base/allocation.h"
#include "base/clock.h"

/* The minimum between two polls of one agent. The Lease is renewed no more often. */
constexpr usec SURVEY_AGENT_PERIOD = 2 * SECOND;
/* Between any two polls. Most failures change the findings of many agents, so the slow rotation
 * meets one of them soon, and the fast one then follows. */
constexpr usec SURVEY_IDLE_INTERVAL = 20 * MILLISECOND;
constexpr usec SURVEY_BUSY_INTERVAL = 4 * MILLISECOND;
constexpr usec SURVEY_BUSY_DURATION = 30 * SECOND;

/* Polls of silent agents last until their timeout. They have a queue and a concurrency limit of
 * their own, so that a failed zone does not delay the polls of the others. */
enum survey_queue { QUEUE_ANSWERING, QUEUE_SILENT, SURVEY_QUEUE_COUNT };

/* A member of its owner's struct. All zero before survey_schedule_add(). */
struct survey_slot {
    void *owner;
    enum survey_queue queue;
    usec due_time; /* NEVER during a poll */
    struct survey_slot *prev, *next;
};

/* All zero is valid. */
struct survey_schedule {
    struct survey_slot *queues[SURVEY_QUEUE_COUNT]; /* by `due_time` */
    size_t active_counts[SURVEY_QUEUE_COUNT];
    usec next_poll_time; /* the earliest that the interval allows */
    usec busy_until;
};

/* The slot is due at once. */
void survey_schedule_add(struct survey_schedule *schedule, struct survey_slot *slot, void *owner);
void survey_schedule_remove(struct survey_schedule *schedule, struct survey_slot *slot);
/* Returns the owner of the slot whose poll starts now, or NULL. */
void *survey_schedule_start_poll(struct survey_schedule *schedule, usec now);
void survey_schedule_finish_poll(struct survey_schedule *schedule, struct survey_slot *slot,
                                 enum survey_queue queue, usec now);
/* Selects SURVEY_BUSY_INTERVAL for SURVEY_BUSY_DURATION. */
void survey_schedule_record_change(struct survey_schedule *schedule, usec now);
/* When a poll can next start. NEVER if that takes a new slot or the end of a poll. */
usec survey_schedule_get_deadline(const struct survey_schedule *schedule);
