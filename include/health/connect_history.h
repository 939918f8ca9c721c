/* A cache of fixed size for the latest connect results. When it is full, old entries are evicted.
 */
#pragma once

#include "base/clock.h"
#include "base/memory.h"

/* The start times of the latest answered connect and of the latest failed one, or 0. */
struct connect_times {
    usec answered, failed;
};

/* All zero is valid. Its memory is allocated by the first update. */
struct connect_history {
    struct history_entry *entries;
};

/* `key` is a hash. The result is all zero for an unknown key. */
struct connect_times connect_history_get(const struct connect_history *history, uint64_t key);
/* Stores each of `times` that is later than the stored one. */
void connect_history_update(struct connect_history *history, uint64_t key,
                            struct connect_times times);
void connect_history_release(struct connect_history *history);
