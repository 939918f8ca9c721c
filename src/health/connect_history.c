#include "health/connect_history.h"

#include <sys/param.h>

/* Set-associative, with 192 KiB in all. */
constexpr size_t SET_COUNT = 2048;
constexpr size_t WAY_COUNT = 4;

struct history_entry {
    uint64_t key;
    struct connect_times times;
};

static struct history_entry *get_set(const struct connect_history *history, uint64_t key) {
    return &history->entries[key % SET_COUNT * WAY_COUNT];
}

static usec get_latest_time(const struct history_entry *entry) {
    return MAX(entry->times.answered, entry->times.failed);
}

struct connect_times connect_history_get(const struct connect_history *history, uint64_t key) {
    if (history->entries)
        FOR_EACH_IN(entry, get_set(history, key), WAY_COUNT)
            if (entry->key == key)
                return entry->times;
    return (struct connect_times){};
}

static struct history_entry *find_or_add_entry(struct connect_history *history, uint64_t key) {
    if (!history->entries)
        history->entries = allocate_zeroed(SET_COUNT * WAY_COUNT, sizeof(*history->entries));
    struct history_entry *set = get_set(history, key), *oldest = set;
    for (size_t way = 0; way < WAY_COUNT; way++) {
        if (set[way].key == key)
            return &set[way];
        if (get_latest_time(&set[way]) < get_latest_time(oldest))
            oldest = &set[way];
    }
    *oldest = (struct history_entry){.key = key};
    return oldest;
}

void connect_history_update(struct connect_history *history, uint64_t key,
                            struct connect_times times) {
    struct history_entry *entry = find_or_add_entry(history, key);
    entry->times.answered = MAX(entry->times.answered, times.answered);
    entry->times.failed = MAX(entry->times.failed, times.failed);
}

void connect_history_release(struct connect_history *history) {
    free(TAKE(history->entries));
}
