#include "controller/cordon_plan.h"

#include "cluster/schedulable.h"
#include "decode/kinds.h"

static bool is_node_in_plan(const void *context, const struct node *node) {
    const cordon_plan *plan = context;
    FOR_EACH(shift, *plan)
        if (shift_covers(*shift, node, node->info.zone))
            return true;
    return false;
}

static void try_add_shift(const struct cluster *cluster, cordon_plan *plan,
                          const struct shift *shift) {
    if (!shift->cordon)
        return;
    PUSH(*plan, shift);
    if (!cluster_keeps_schedulable_node(cluster, is_node_in_plan, plan))
        plan->count--;
}

cordon_plan cordon_plan_build(const struct cluster *cluster, const shift_set *active_shifts) {
    cordon_plan plan = {};
    FOR_EACH(active, *active_shifts)
        if (!shift_is_partial(active->shift))
            try_add_shift(cluster, &plan, active->shift);
    FOR_EACH(active, *active_shifts)
        if (shift_is_partial(active->shift))
            try_add_shift(cluster, &plan, active->shift);
    return plan;
}

bool cordon_plan_contains(const cordon_plan *plan, const struct shift *shift) {
    FOR_EACH(accepted, *plan)
        if (*accepted == shift)
            return true;
    return false;
}

const struct shift *cordon_plan_find_shift(const cordon_plan *plan, const struct node *node,
                                           enum cordon_mode mode) {
    FOR_EACH(shift, *plan)
        if ((*shift)->cordon_mode == mode && shift_covers(*shift, node, node->info.zone))
            return *shift;
    return nullptr;
}

void cordon_plan_release(cordon_plan *plan) {
    RELEASE(*plan);
}

void set_cordon_annotation(json_object *patch, const char *shift_name) {
    json_object *annotations = check_allocation(json_object_new_object());
    json_object_object_add(annotations, CORDON_ANNOTATION,
                           shift_name ? json_object_new_string(shift_name) : nullptr);
    document_set(patch, "metadata.annotations", annotations);
}
