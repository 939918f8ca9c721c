#include "routing/selection.h"

struct selector {
    const struct endpoint_class *classes;
    struct backend_state *states;
    size_t count;
    struct selection result;
};

static bool is_ready(const struct endpoint_class *class) {
    return class->flags & CLASS_READY;
}

static bool is_ejected(const struct endpoint_class *class) {
    return class->flags & CLASS_EJECTED;
}

static bool is_ready_and_not_ejected(const struct endpoint_class *class) {
    return is_ready(class) && !is_ejected(class);
}

static bool is_draining(const struct endpoint_class *class) {
    return class->flags & CLASS_SERVING && class->flags & CLASS_TERMINATING;
}

static bool is_shifted(const struct backend_state *state) {
    return state->shift_effect >= SHIFT_EFFECT_SHIFTED;
}

/* `covered` is all that `shift` covers. `remaining_count` is the number of ready, reachable
 * endpoints that earlier shifts have left. Returns the same number after this one. */
static size_t apply_shift(struct selector *selector, const struct active_shift *shift,
                          const struct coverage *covered, size_t covered_count,
                          size_t remaining_count) {
    size_t removed_count = 0;
    FOR_EACH_IN(entry, covered, covered_count) {
        const struct endpoint_class *class = &selector->classes[entry->class_index];
        if (class_is_ready_and_reachable(class) &&
            !is_shifted(&selector->states[entry->class_index]))
            removed_count += class->count;
    }
    assert(removed_count <= remaining_count);
    bool leaves_too_few =
        removed_count && (remaining_count - removed_count) * 100 <
                             (size_t)selector->result.ready_count * shift->min_remaining_percent;
    enum shift_effect effect = shift->is_drained ? SHIFT_EFFECT_DRAINED : SHIFT_EFFECT_SHIFTED;
    if (leaves_too_few) {
        effect = SHIFT_EFFECT_SKIPPED;
        selector->result.skipped_ranks |= rank_to_mask(covered->shift_rank);
        removed_count = 0;
    }
    FOR_EACH_IN(entry, covered, covered_count) {
        struct backend_state *state = &selector->states[entry->class_index];
        if (!leaves_too_few && !is_shifted(state))
            state->shift_rank = entry->shift_rank;
        if (effect > state->shift_effect)
            state->shift_effect = effect;
    }
    return remaining_count - removed_count;
}

/* Visits only the shifts that cover a class, in the order of their precedence. */
static void apply_shifts(struct selector *selector, const shift_set *shifts) {
    coverage_vector coverage =
        classes_list_coverage(selector->classes, selector->count, shifts, FULL_SHIFTS);
    size_t remaining_count = 0;
    FOR_EACH_IN(class, selector->classes, selector->count)
        if (class_is_ready_and_reachable(class))
            remaining_count += class->count;
    for (size_t start = 0, end; start < coverage.count; start = end) {
        end = coverage_get_shift_end(&coverage, start);
        remaining_count = apply_shift(selector, &shifts->items[coverage.items[start].shift_rank],
                                      &coverage.items[start], end - start, remaining_count);
    }
    RELEASE(coverage);
}

static enum priority get_priority(const struct endpoint_class *class,
                                  const struct backend_state *state) {
    if (!is_ready(class) && !is_draining(class))
        return PRIORITY_UNUSABLE;
    if (class->node_state != NODE_REACHABLE)
        return is_ready(class) ? PRIORITY_READY_UNREACHABLE : PRIORITY_DRAINING_UNREACHABLE;
    if (is_ejected(class))
        return PRIORITY_READY_EJECTED;
    if (is_shifted(state))
        return is_ready(class) ? PRIORITY_READY_SHIFTED : PRIORITY_DRAINING_SHIFTED;
    return is_ready(class) ? PRIORITY_READY : PRIORITY_DRAINING;
}

static bool has_unshifted_alternative(const struct backend_state *state, enum priority selected) {
    return is_shifted(state) && (selected == PRIORITY_READY || selected == PRIORITY_DRAINING);
}

static bool is_drainable(const struct endpoint_class *class, const struct backend_state *state,
                         enum priority selected) {
    /* An ejection resets nothing, so a drain exempts a backend that may otherwise be in a set. */
    bool is_exempt =
        is_ejected(class) && (class->flags & CLASS_LOCAL || selected != PRIORITY_READY);
    return has_unshifted_alternative(state, selected) && !is_exempt;
}

/* For a class outside the Cluster set. Flows move only to a backend that is better than theirs. */
static enum flow_action get_flow_action(const struct endpoint_class *class,
                                        const struct backend_state *state, enum priority selected) {
    bool leaves_shift = has_unshifted_alternative(state, selected);
    bool leaves_node = class->node_state != NODE_REACHABLE && selected < PRIORITY_READY_UNREACHABLE;
    bool leaves_ejection = is_ejected(class) && selected < PRIORITY_READY_EJECTED;
    if ((state->is_drainable && state->shift_effect == SHIFT_EFFECT_DRAINED) ||
        (leaves_node && class->node_state == NODE_UNREACHABLE_RESET))
        return FLOWS_RESET_ALL;
    if (leaves_shift || leaves_node || leaves_ejection)
        return FLOWS_MOVE_PENDING;
    return class->flags & (CLASS_READY | CLASS_SERVING) ? FLOWS_KEEP : FLOWS_DROP_PENDING;
}

static enum exclusion get_exclusion(const struct endpoint_class *class,
                                    const struct backend_state *state, enum priority selected) {
    if (!state->is_eligible)
        return class->flags & CLASS_TERMINATING ? EXCLUSION_TERMINATING : EXCLUSION_NOT_READY;
    if (class->node_state != NODE_REACHABLE)
        return EXCLUSION_UNREACHABLE;
    if (is_ejected(class) && !(is_shifted(state) && selected == PRIORITY_READY))
        return EXCLUSION_EJECTED;
    assert(is_shifted(state));
    return EXCLUSION_SHIFT;
}

/* Returns the priority of its members. */
static enum priority select_cluster_set(struct selector *selector) {
    enum priority selected = PRIORITY_UNUSABLE;
    for (size_t index = 0; index < selector->count; index++) {
        struct backend_state *state = &selector->states[index];
        state->priority = get_priority(&selector->classes[index], state);
        if (state->priority < selected)
            selected = state->priority;
    }
    enum priority ideal = selector->result.ready_count ? PRIORITY_READY : PRIORITY_DRAINING;
    selector->result.is_fallback = selected != PRIORITY_UNUSABLE && selected != ideal;

    for (size_t index = 0; index < selector->count; index++) {
        const struct endpoint_class *class = &selector->classes[index];
        struct backend_state *state = &selector->states[index];
        state->is_eligible = selector->result.ready_count ? is_ready(class) : is_draining(class);
        if (selected != PRIORITY_UNUSABLE && state->priority == selected) {
            state->sets = CLUSTER_SET;
        } else {
            state->exclusion = get_exclusion(class, state, selected);
            state->is_drainable = is_drainable(class, state, selected);
            state->flow_action = get_flow_action(class, state, selected);
        }
    }
    return selected;
}

static void apply_hints(struct selector *selector) {
    AUTO_FREE bool *members = allocate_zeroed(selector->count, sizeof(*members));
    for (size_t index = 0; index < selector->count; index++)
        members[index] = selector->states[index].sets & CLUSTER_SET;
    classes_apply_hints(selector->classes, selector->count, members);
    for (size_t index = 0; index < selector->count; index++) {
        struct backend_state *state = &selector->states[index];
        if (state->sets && !members[index]) {
            state->sets = 0;
            state->exclusion = EXCLUSION_TOPOLOGY_HINT;
        }
    }
}

static void fill_local_set(struct selector *selector,
                           bool (*is_usable)(const struct endpoint_class *)) {
    for (size_t index = 0; index < selector->count; index++) {
        const struct endpoint_class *class = &selector->classes[index];
        if (class->flags & CLASS_LOCAL && is_usable(class)) {
            selector->states[index].sets |= LOCAL_SET;
            selector->result.local_count += class->count;
        }
    }
}

struct selection select_backends(const struct endpoint_class *classes, size_t class_count,
                                 const shift_set *shifts, struct backend_state *states) {
    struct selector selector = {.classes = classes, .states = states, .count = class_count};
    for (size_t index = 0; index < class_count; index++) {
        states[index] = (struct backend_state){};
        if (is_ready(&classes[index]))
            selector.result.ready_count += classes[index].count;
    }
    apply_shifts(&selector, shifts);
    enum priority selected = select_cluster_set(&selector);
    bool are_members_ready = selected <= PRIORITY_READY_SHIFTED ||
                             selected == PRIORITY_READY_EJECTED ||
                             selected == PRIORITY_READY_UNREACHABLE;
    if (are_members_ready)
        apply_hints(&selector);
    fill_local_set(&selector, is_ready_and_not_ejected);
    if (!selector.result.local_count)
        fill_local_set(&selector, is_draining);
    if (!selector.result.local_count)
        fill_local_set(&selector, is_ejected);

    for (size_t index = 0; index < class_count; index++) {
        if (states[index].sets & CLUSTER_SET)
            selector.result.cluster_count += classes[index].count;
        if (backend_is_excluded(&states[index]))
            selector.result.excluded_count += classes[index].count;
    }
    return selector.result;
}

enum transitions backend_get_transitions(const struct backend_state *before,
                                         enum backend_set sets_before,
                                         const struct backend_state *after,
                                         enum backend_set sets_after) {
    static const struct backend_state removed = {.flow_action = FLOWS_DROP_PENDING};
    /* An added backend may have been removed before, which left its established connections. */
    if (!before)
        return backend_get_flow_action(after, sets_after) == FLOWS_RESET_ALL ? TRANSITION_RESET_ALL
                                                                             : 0;
    enum transitions transitions = after ? 0 : TRANSITION_REMOVED;
    if (!after)
        after = &removed;
    if (before->sets & sets_before & ~(after->sets & sets_after))
        transitions |= TRANSITION_DESELECTED;
    enum flow_action action = backend_get_flow_action(after, sets_after);
    if (action != FLOWS_KEEP && action != backend_get_flow_action(before, sets_before))
        transitions |= 1 << action;
    return transitions;
}
