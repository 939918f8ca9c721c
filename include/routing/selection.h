/* Which endpoints of one Service port take new connections, and what happens to the flows of the
 * others. It is a pure function of the endpoints' classes and the active shifts. */
#pragma once

#include "routing/endpoint_class.h"

enum backend_set : uint8_t {
    CLUSTER_SET = 1 << 0,
    LOCAL_SET = 1 << 1,
    BOTH_SETS = CLUSTER_SET | LOCAL_SET,
};

/* The Cluster set is drawn from the first priority that has a member. */
enum priority : uint8_t {
    PRIORITY_READY,
    PRIORITY_READY_SHIFTED,
    PRIORITY_DRAINING,
    PRIORITY_DRAINING_SHIFTED,
    PRIORITY_READY_EJECTED,
    PRIORITY_READY_UNREACHABLE,
    PRIORITY_DRAINING_UNREACHABLE,
    PRIORITY_UNUSABLE,
};

/* Why a backend is not in the Cluster set. */
enum exclusion : uint8_t {
    EXCLUSION_NONE,
    EXCLUSION_NOT_READY,
    EXCLUSION_TERMINATING,
    EXCLUSION_UNREACHABLE,
    EXCLUSION_SHIFT,
    EXCLUSION_EJECTED,
    EXCLUSION_TOPOLOGY_HINT,
};

/* Pending flows are UDP flows and unanswered connections. */
enum flow_action : uint8_t {
    FLOWS_KEEP,
    FLOWS_DROP_PENDING, /* the backend does not serve */
    FLOWS_MOVE_PENDING, /* it is shifted, ejected or unreachable, and a better one exists */
    FLOWS_RESET_ALL,    /* the same, and established connections end too */
};

/* The strongest effect that a covering shift has on a backend. */
enum shift_effect : uint8_t {
    SHIFT_EFFECT_NONE,
    SHIFT_EFFECT_SKIPPED, /* too few endpoints would remain */
    SHIFT_EFFECT_REDUCED, /* it stays in use, with a lower weight */
    SHIFT_EFFECT_CAPPED,  /* the same, by a maximum share */
    SHIFT_EFFECT_SHIFTED,
    SHIFT_EFFECT_DRAINED,
};

struct backend_state {
    enum backend_set sets;
    enum priority priority;
    enum exclusion exclusion;
    enum flow_action flow_action;
    enum shift_effect shift_effect;
    bool is_eligible;    /* it would be in the Cluster set but for shifts, health and hints */
    bool is_drainable;   /* it is shifted, and a drain would end its connections */
    uint32_t shift_rank; /* the index of the first active shift that has shifted or reduced it */
    /* Set by weigh_backends(). In one zone, members with equal partitions have equal weights. */
    uint8_t partition;
    bool diverts_balancers; /* as in a returning shift that reduces it */
    float share;            /* of this node's new connections, for the whole class */
};

/* A set of indexes of active shifts. All from 63 on share one bit. */
typedef uint64_t rank_mask;

static inline rank_mask rank_to_mask(uint32_t rank) {
    return UINT64_C(1) << (rank < 63 ? rank : 63);
}

struct selection {
    rank_mask skipped_ranks; /* of the full shifts from which the port is exempt */
    uint32_t ready_count, cluster_count, local_count;
    uint32_t excluded_count; /* by a shift, as ejected or as unreachable */
    bool is_fallback;        /* every better endpoint is shifted, ejected or unreachable */
    bool skips_partial_shift;
    bool is_weighted; /* the members of the Cluster set may differ in their shares */
};

/* Fills one of `states` for each of `classes`. Partial shifts are left to weigh_backends(). */
struct selection select_backends(const struct endpoint_class *classes, size_t class_count,
                                 const shift_set *shifts, struct backend_state *states);

static inline bool class_is_ready_and_reachable(const struct endpoint_class *class) {
    return class->flags & CLASS_READY && class->node_state == NODE_REACHABLE;
}

static inline bool selection_skips_any_shift(const struct selection *selection) {
    return selection->skipped_ranks || selection->skips_partial_shift;
}

static inline bool backend_is_reduced(const struct backend_state *state) {
    return state->shift_effect == SHIFT_EFFECT_REDUCED ||
           state->shift_effect == SHIFT_EFFECT_CAPPED;
}

static inline bool backend_is_excluded(const struct backend_state *state) {
    return state->exclusion == EXCLUSION_SHIFT || state->exclusion == EXCLUSION_EJECTED ||
           state->exclusion == EXCLUSION_UNREACHABLE;
}

/* For a frontend that draws from `sets`. Shifts do not narrow a Local set. */
static inline enum flow_action backend_get_flow_action(const struct backend_state *state,
                                                       enum backend_set sets) {
    return state->sets & sets & LOCAL_SET ? FLOWS_KEEP : state->flow_action;
}

/* What has happened to some backend, as far as it concerns conntrack and affinity entries. */
enum transitions : uint8_t {
    TRANSITION_DROP_PENDING = 1 << FLOWS_DROP_PENDING,
    TRANSITION_MOVE_PENDING = 1 << FLOWS_MOVE_PENDING,
    TRANSITION_RESET_ALL = 1 << FLOWS_RESET_ALL,
    TRANSITION_DESELECTED = 1 << 4, /* it has left a set */
    TRANSITION_REMOVED = 1 << 5,
};

/* `before` is NULL for an added backend, and `after` for a removed one. */
enum transitions backend_get_transitions(const struct backend_state *before,
                                         enum backend_set sets_before,
                                         const struct backend_state *after,
                                         enum backend_set sets_after);
