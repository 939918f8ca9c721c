/* Why an established connection is reset. */
#pragma once

enum reset_cause {
    RESET_CAUSE_DEAD_NODE,
    RESET_CAUSE_DRAIN, /* at the deadline */
    RESET_CAUSE_DRAIN_IDLE,
    RESET_CAUSE_REBALANCE,
    RESET_CAUSE_COUNT,
};

static inline const char *reset_cause_to_string(enum reset_cause cause) {
    static const char *const names[RESET_CAUSE_COUNT] = {[RESET_CAUSE_DEAD_NODE] = "dead_node",
                                                         [RESET_CAUSE_DRAIN] = "drain",
                                                         [RESET_CAUSE_DRAIN_IDLE] = "drain_idle",
                                                         [RESET_CAUSE_REBALANCE] = "rebalance"};
    return names[cause];
}
