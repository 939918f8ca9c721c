/* The set elements that differ between two states of a frontend. */
#pragma once

#include "dataplane/elements.h"
#include "dataplane/table.h"

enum element_operation {
    ELEMENT_ADD,
    ELEMENT_REMOVE,
    ELEMENT_VACATE, /* a removal that can follow later, because no chain selects the slot any more
                     */
};

struct element_change {
    enum element_operation operation;
    enum set set;
    struct element element;
    bool may_hairpin; /* for a backend */
};

struct frontend_change {
    struct frontend frontend;
    struct frontend_state before, after;
};

typedef void element_visitor(void *context, const struct element_change *change);

void frontend_change_visit(const struct frontend_change *change, element_visitor *visit,
                           void *context);
