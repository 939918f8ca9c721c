/* What a drain waits for, or why it pauses. */
#pragma once

#include "base/clock.h"
#include "base/strings.h"

/* In ascending order of precedence. */
enum blocker_reason {
    BLOCKER_NONE,
    BLOCKER_TERMINATING,
    BLOCKER_EVICTING,
    BLOCKER_CORDONS_PENDING,
    BLOCKER_SHIFT_PENDING,
    BLOCKER_CONNECTIONS,
    BLOCKER_REPLACEMENTS,
    BLOCKER_BUDGET,
    BLOCKER_SINGLE_REPLICA,
    BLOCKER_LOCAL_STORAGE,
    BLOCKER_UNMANAGED_POD,
    BLOCKER_SEVERAL_BUDGETS,
    BLOCKER_NEW_PODS,
    BLOCKER_LISTS_PENDING,
    BLOCKER_REQUESTED,
    BLOCKER_SHIFT_CANCELLED,
    BLOCKER_OUTDATED_AGENTS,
    BLOCKER_FAILED_CONNECTS,
    BLOCKER_ZONE_SHIFT,
    BLOCKER_NO_REMAINING_NODES,
    BLOCKER_ANOTHER_DRAIN,
    BLOCKER_NO_MATCHING_NODES,
    BLOCKER_INVALID_SELECTOR,
    BLOCKER_REASON_COUNT,
};

/* On a drain that has started. */
enum blocker_effect { BLOCK_WAITS, BLOCK_TIMES_OUT, BLOCK_PAUSES, BLOCK_RETURNS_TRAFFIC };

struct blocker_info {
    const char *name;
    enum blocker_effect effect;
};

extern const struct blocker_info blocker_infos[BLOCKER_REASON_COUNT];

/* All zero is no blocker. */
struct blocker {
    enum blocker_reason reason;
    char *message;
    usec grace_end; /* the timeout counts from no earlier than this */
};

/* Has no effect unless `reason` takes precedence over the present one. */
PRINTF_LIKE(3)
void blocker_raise(struct blocker *blocker, enum blocker_reason reason, const char *format, ...);
void blocker_release(struct blocker *blocker);
/* BLOCKER_NONE for NULL and for an unknown name. */
enum blocker_reason blocker_parse_reason(const char *name);

static inline enum blocker_effect blocker_get_effect(const struct blocker *blocker) {
    return blocker_infos[blocker->reason].effect;
}
