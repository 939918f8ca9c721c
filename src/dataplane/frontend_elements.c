#include "dataplane/frontend_elements.h"

struct visit {
    const struct frontend_change *change;
    element_visitor *function;
    void *context;
};

static bool may_hairpin(const struct frontend_state *state, const struct backend *backend) {
    return port_plan_get_class(state->layout->plan, backend)->flags & CLASS_MAY_HAIRPIN;
}

static void visit_slot(const struct visit *visit, enum element_operation operation,
                       const struct frontend_state *state, const struct backend *backend,
                       uint32_t slot) {
    struct element_change change = {
        .operation = operation,
        .set = get_group_map(state->map, slot_get_group(slot)),
        .element = {.key = {.frontend = visit->change->frontend, .slot = slot},
                    .backend = &backend->address,
                    .backend_port = backend->port},
        .may_hairpin = may_hairpin(state, backend)};
    visit->function(visit->context, &change);
}

static void visit_slots(const struct visit *visit, enum backend_set set) {
    const struct frontend_state *before = &visit->change->before, *after = &visit->change->after;
    struct backend_pairs pairs = {.plan_before =
                                      before->sets & set ? before->layout->plan : nullptr,
                                  .plan_after = after->sets & set ? after->layout->plan : nullptr};
    while (backend_pairs_advance(&pairs)) {
        uint32_t old_slot = frontend_get_slot(before, set, pairs.before);
        uint32_t new_slot = frontend_get_slot(after, set, pairs.after);
        if (old_slot != NO_SLOT && old_slot == new_slot && before->map == after->map &&
            may_hairpin(before, pairs.before) == may_hairpin(after, pairs.after))
            continue;
        if (old_slot != NO_SLOT) {
            bool can_wait = after->layout && !layout_uses_slot(after->layout, old_slot);
            visit_slot(visit, can_wait ? ELEMENT_VACATE : ELEMENT_REMOVE, before, pairs.before,
                       old_slot);
        }
        if (new_slot != NO_SLOT)
            visit_slot(visit, ELEMENT_ADD, after, pairs.after, new_slot);
    }
}

static void visit_verdict(const struct visit *visit, enum element_operation operation, enum set set,
                          const struct chain *chain, const char *comment) {
    struct element_change change = {.operation = operation,
                                    .set = set,
                                    .element = {.key.frontend = visit->change->frontend,
                                                .chain = chain_get_name(chain),
                                                .comment = comment}};
    visit->function(visit->context, &change);
}

static void visit_verdicts(const struct visit *visit) {
    const struct frontend *frontend = &visit->change->frontend;
    const struct frontend_state *before = &visit->change->before, *after = &visit->change->after;
    if (before->record_affinity != after->record_affinity) {
        if (before->record_affinity)
            visit_verdict(visit, ELEMENT_REMOVE, get_affinity_map(frontend), nullptr, nullptr);
        if (after->record_affinity)
            visit_verdict(visit, ELEMENT_ADD, get_affinity_map(frontend), after->record_affinity,
                          nullptr);
    }
    /* Equal comments share their string. */
    if (before->entry == after->entry && before->comment == after->comment)
        return;
    if (before->layout)
        visit_verdict(visit, ELEMENT_REMOVE, get_verdict_map(frontend), nullptr, nullptr);
    if (after->layout)
        visit_verdict(visit, ELEMENT_ADD, get_verdict_map(frontend), after->entry, after->comment);
}

void frontend_change_visit(const struct frontend_change *change, element_visitor *function,
                           void *context) {
    struct visit visit = {.change = change, .function = function, .context = context};
    visit_slots(&visit, CLUSTER_SET);
    visit_slots(&visit, LOCAL_SET);
    visit_verdicts(&visit);
}
