/* The endpoints of a port, grouped by what routing reads of them. */
#pragma once

#include "cluster/health.h"
#include "routing/shifts.h"

enum class_flags : uint8_t {
    CLASS_READY = 1 << 0,
    CLASS_SERVING = 1 << 1,
    CLASS_TERMINATING = 1 << 2,
    CLASS_LOCAL = 1 << 3,       /* on this node, and its Service has a Local policy */
    CLASS_MAY_HAIRPIN = 1 << 4, /* it may run on this node, and so be its own client */
    CLASS_IGNORES_SHIFTS = 1 << 5,
    CLASS_EJECTED = 1 << 6,    /* only with CLASS_READY */
    CLASS_ZONE_AWARE = 1 << 7, /* on all classes of a port, which then have no hints */
};

enum hint : uint8_t { HINT_NONE, HINT_ELSEWHERE, HINT_HERE };

/* The endpoints of a port that agree in everything that selection reads. It has no padding, so that
 * it can be part of a hash key. */
struct endpoint_class {
    const char *zone; /* interned, or NULL */
    const char *node; /* interned; the shift_target's equivalent_node, or NULL */
    enum class_flags flags;
    enum node_state node_state;
    enum hint node_hint, zone_hint;
    uint32_t count;
};

/* One shift covers one class. */
struct coverage {
    uint32_t shift_rank, class_index;
};
typedef VECTOR(struct coverage) coverage_vector;

enum shift_filter { FULL_SHIFTS, PARTIAL_SHIFTS };

/* Sorted by rank. The caller frees it. */
coverage_vector classes_list_coverage(const struct endpoint_class *classes, size_t count,
                                      const shift_set *shifts, enum shift_filter filter);
/* The index after the entries of `coverage` that have the same shift as the one at `start`. */
size_t coverage_get_shift_end(const coverage_vector *coverage, size_t start);
/* Narrows `members`, which has an element for each class, to those that topology hints select. */
void classes_apply_hints(const struct endpoint_class *classes, size_t count, bool *members);
