#include "routing/endpoint_class.h"

static_assert(sizeof(struct endpoint_class) == 2 * sizeof(char *) + 8, "it must have no padding");

static int compare_coverage(const void *a, const void *b) {
    return COMPARE(((const struct coverage *)a)->shift_rank,
                   ((const struct coverage *)b)->shift_rank);
}

static void add_coverage(coverage_vector *coverage, const struct shift_target *target,
                         enum shift_filter filter, uint32_t class_index) {
    if (!target)
        return;
    const rank_vector *ranks = filter == FULL_SHIFTS ? &target->ranks : &target->partial_ranks;
    FOR_EACH(rank, *ranks)
        PUSH(*coverage, (struct coverage){.shift_rank = *rank, .class_index = class_index});
}

coverage_vector classes_list_coverage(const struct endpoint_class *classes, size_t count,
                                      const shift_set *shifts, enum shift_filter filter) {
    coverage_vector coverage = {};
    for (uint32_t index = 0; index < count; index++) {
        if (classes[index].flags & CLASS_IGNORES_SHIFTS)
            continue;
        add_coverage(&coverage, shifts_find_target(shifts->zones, classes[index].zone), filter,
                     index);
        add_coverage(&coverage, shifts_find_target(shifts->nodes, classes[index].node), filter,
                     index);
    }
    SORT(coverage, compare_coverage);
    return coverage;
}

size_t coverage_get_shift_end(const coverage_vector *coverage, size_t start) {
    size_t end = start;
    while (end < coverage->count &&
           coverage->items[end].shift_rank == coverage->items[start].shift_rank)
        end++;
    return end;
}

enum hint_kind { NODE_HINTS, ZONE_HINTS };

static enum hint get_hint(const struct endpoint_class *class, enum hint_kind kind) {
    return kind == NODE_HINTS ? class->node_hint : class->zone_hint;
}

/* Hints apply only if every member has one and at least one is for here. Returns whether they do.
 */
static bool apply_hints(const struct endpoint_class *classes, size_t count, enum hint_kind kind,
                        bool *members) {
    bool has_match = false;
    for (size_t index = 0; index < count; index++) {
        if (!members[index])
            continue;
        enum hint hint = get_hint(&classes[index], kind);
        if (hint == HINT_NONE)
            return false;
        has_match |= hint == HINT_HERE;
    }
    for (size_t index = 0; has_match && index < count; index++)
        if (get_hint(&classes[index], kind) != HINT_HERE)
            members[index] = false;
    return has_match;
}

void classes_apply_hints(const struct endpoint_class *classes, size_t count, bool *members) {
    if (!apply_hints(classes, count, NODE_HINTS, members))
        apply_hints(classes, count, ZONE_HINTS, members);
}
