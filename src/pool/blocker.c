#include "pool/blocker.h"

const struct blocker_info blocker_infos[BLOCKER_REASON_COUNT] = {
    [BLOCKER_NONE] = {.name = "", .effect = BLOCK_WAITS},
    [BLOCKER_TERMINATING] = {.name = "Terminating", .effect = BLOCK_TIMES_OUT},
    [BLOCKER_EVICTING] = {.name = "Evicting", .effect = BLOCK_TIMES_OUT},
    [BLOCKER_CORDONS_PENDING] = {.name = "CordonsPending", .effect = BLOCK_TIMES_OUT},
    [BLOCKER_SHIFT_PENDING] = {.name = "ShiftPending", .effect = BLOCK_TIMES_OUT},
    [BLOCKER_CONNECTIONS] = {.name = "Connections", .effect = BLOCK_WAITS},
    [BLOCKER_REPLACEMENTS] = {.name = "Replacements", .effect = BLOCK_TIMES_OUT},
    [BLOCKER_BUDGET] = {.name = "Budget", .effect = BLOCK_TIMES_OUT},
    [BLOCKER_SINGLE_REPLICA] = {.name = "SingleReplica", .effect = BLOCK_PAUSES},
    [BLOCKER_LOCAL_STORAGE] = {.name = "LocalStorage", .effect = BLOCK_PAUSES},
    [BLOCKER_UNMANAGED_POD] = {.name = "UnmanagedPod", .effect = BLOCK_PAUSES},
    [BLOCKER_SEVERAL_BUDGETS] = {.name = "SeveralBudgets", .effect = BLOCK_PAUSES},
    [BLOCKER_NEW_PODS] = {.name = "NewPods", .effect = BLOCK_PAUSES},
    [BLOCKER_LISTS_PENDING] = {.name = "ListsPending", .effect = BLOCK_WAITS},
    [BLOCKER_REQUESTED] = {.name = "Requested", .effect = BLOCK_PAUSES},
    [BLOCKER_SHIFT_CANCELLED] = {.name = "ShiftCancelled", .effect = BLOCK_RETURNS_TRAFFIC},
    [BLOCKER_OUTDATED_AGENTS] = {.name = "OutdatedAgents", .effect = BLOCK_RETURNS_TRAFFIC},
    [BLOCKER_FAILED_CONNECTS] = {.name = "FailedConnects", .effect = BLOCK_RETURNS_TRAFFIC},
    [BLOCKER_ZONE_SHIFT] = {.name = "ZoneShift", .effect = BLOCK_RETURNS_TRAFFIC},
    [BLOCKER_NO_REMAINING_NODES] = {.name = "NoRemainingNodes", .effect = BLOCK_RETURNS_TRAFFIC},
    [BLOCKER_ANOTHER_DRAIN] = {.name = "AnotherDrain", .effect = BLOCK_RETURNS_TRAFFIC},
    [BLOCKER_NO_MATCHING_NODES] = {.name = "NoMatchingNodes", .effect = BLOCK_WAITS},
    [BLOCKER_INVALID_SELECTOR] = {.name = "InvalidSelector", .effect = BLOCK_WAITS},
};

void blocker_raise(struct blocker *blocker, enum blocker_reason reason, const char *format, ...) {
    if (reason <= blocker->reason)
        return;
    va_list arguments;
    va_start(arguments, format);
    replace_string(&blocker->message, vformat_string(format, arguments));
    va_end(arguments);
    blocker->reason = reason;
}

void blocker_release(struct blocker *blocker) {
    free(blocker->message);
    *blocker = (struct blocker){};
}

enum blocker_reason blocker_parse_reason(const char *name) {
    for (enum blocker_reason reason = 0; reason < BLOCKER_REASON_COUNT; reason++)
        if (strings_equal(name, blocker_infos[reason].name))
            return reason;
    return BLOCKER_NONE;
}
