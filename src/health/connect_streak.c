#include "health/connect_streak.h"

static void remove_failure(struct connect_streak *streak, size_t index) {
    streak->count--;
    memmove(&streak->failures[index], &streak->failures[index + 1],
            (streak->count - index) * sizeof(*streak->failures));
}

void connect_streak_add(struct connect_streak *streak, const struct failed_connect *failure) {
    assert(failure->outcome != CONNECT_ANSWERED);
    FOR_EACH_IN(stored, &streak->failures[0], streak->count) {
        if (stored->flow_id == failure->flow_id && stored->start_time == failure->start_time) {
            *stored = *failure;
            return;
        }
    }
    if (streak->count == STREAK_CAPACITY)
        remove_failure(streak, STREAK_CAPACITY / 2);
    size_t index = streak->count++;
    for (; index > 0 && streak->failures[index - 1].start_time > failure->start_time; index--)
        streak->failures[index] = streak->failures[index - 1];
    streak->failures[index] = *failure;
}

void connect_streak_remove_until(struct connect_streak *streak, usec time) {
    while (streak->count && streak->failures[0].start_time <= time)
        remove_failure(streak, 0);
}

void connect_streak_remove_unanswered(struct connect_streak *streak) {
    for (size_t index = streak->count; index > 0; index--)
        if (streak->failures[index - 1].outcome == CONNECT_UNANSWERED)
            remove_failure(streak, index - 1);
}
