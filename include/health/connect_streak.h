/* The failed connects to one endpoint that began after its latest answered one. */
#pragma once

#include "health/connect_result.h"

constexpr size_t STREAK_CAPACITY = 16;

struct failed_connect {
    struct address client;
    usec start_time;
    uint32_t flow_id;
    enum connect_outcome outcome;
};

/* All zero is empty. When it is full, it keeps its oldest and its newest failures. */
struct connect_streak {
    struct failed_connect failures[STREAK_CAPACITY]; /* sorted by start time */
    size_t count;
};

/* A second result for the same connect replaces the first. */
void connect_streak_add(struct connect_streak *streak, const struct failed_connect *failure);
/* Removes the failures that began at or before `time`. */
void connect_streak_remove_until(struct connect_streak *streak, usec time);
void connect_streak_remove_unanswered(struct connect_streak *streak);
