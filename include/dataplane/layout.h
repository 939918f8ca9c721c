/* The slot of each backend of a port plan in the backend maps. A backend keeps its slot for as long
 * as it can, so that a change rewrites few elements. */
#pragma once

#include "dataplane/groups.h"
#include "routing/port_plan.h"

constexpr uint32_t NO_SLOT = UINT32_MAX;

/* Immutable, and shared by the frontends of the port. */
struct layout {
    struct port_plan *plan;
    uint32_t references;
    /* One for each backend in the Cluster set's groups. If the Local set has members, one more for
     * each backend follows. */
    uint32_t slots[];
};

/* `previous` may be NULL. */
struct layout *layout_new(struct port_plan *plan, const struct layout *previous);
/* These two accept NULL. */
struct layout *layout_retain(struct layout *layout);
void layout_release(struct layout *layout);
/* Whether `slot` lies in a range that the plan's chains can select from. */
bool layout_uses_slot(const struct layout *layout, uint32_t slot);

/* `set` is CLUSTER_SET or LOCAL_SET. `backend` belongs to the layout's plan, or is NULL. */
static inline uint32_t layout_get_slot(const struct layout *layout, enum backend_set set,
                                       const struct backend *backend) {
    if (!backend || (set == LOCAL_SET && !layout->plan->profile->selection.local_count))
        return NO_SLOT;
    assert(layout->plan);
    size_t index = (size_t)(backend - layout->plan->backends);
    return layout->slots[set == LOCAL_SET ? layout->plan->backend_count + index : index];
}
