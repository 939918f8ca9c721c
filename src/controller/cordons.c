/* Cordons the Nodes of shifts with `cordon`, in one of two ways.
 *
 * CORDON_UNSCHEDULABLE sets spec.unschedulable and an annotation in one write, and only Nodes with
 * that annotation are uncordoned. cordon_handover.c removes it from a node that has been drained.
 * CORDON_TAINT leaves spec.unschedulable to others, so each of their cordons outlasts the shift. */
#include "controller/cordon_plan.h"
#include "controller/reconcilers.h"

enum cordon_action { ACTION_NONE, ACTION_CORDON, ACTION_TAINT, ACTION_UNCORDON, ACTION_UNTAINT };

/* Additions come first, so that a change of mode never leaves the node schedulable. */
static enum cordon_action choose_action(const cordon_plan *plan, const struct node *node) {
    if (!node || !node->is_listed)
        return ACTION_NONE;
    bool needs_cordon = cordon_plan_find_shift(plan, node, CORDON_UNSCHEDULABLE) != nullptr;
    bool needs_taint = cordon_plan_find_shift(plan, node, CORDON_TAINT) != nullptr;
    if (needs_cordon && !node->info.unschedulable)
        return ACTION_CORDON;
    if (needs_taint && !node->info.tainted_by_us)
        return ACTION_TAINT;
    if (!needs_cordon && node->info.cordoned_by_us)
        return ACTION_UNCORDON;
    if (!needs_taint && node->info.tainted_by_us)
        return ACTION_UNTAINT;
    return ACTION_NONE;
}

/* Lists only the nodes that need a write, because each write builds the plan again. */
static void list_cordon_keys(const struct controller_model *model, string_vector *keys) {
    AUTO(cordon_plan_release)
    cordon_plan plan = cordon_plan_build(model->cluster, &model->active_shifts);
    FOR_EACH_OBJECT(node, node, model->cluster, KIND_NODE)
        if (choose_action(&plan, node) != ACTION_NONE)
            PUSH(*keys, copy_string(node->object.key));
}

/* Uncordons if `shift` is NULL. */
static void set_unschedulable(json_object *patch, const struct shift *shift) {
    set_cordon_annotation(patch, shift ? shift->object.key : nullptr);
    document_set_bool(patch, "spec.unschedulable", shift != nullptr);
}

/* A merge patch replaces the whole list. */
static void set_taints(json_object *patch, const struct node *node, bool adds_own_taint) {
    document_set(
        patch, "spec.taints",
        check_allocation(json_tokener_parse(string_or_default(node->info.other_taints, "[]"))));
    if (!adds_own_taint)
        return;
    json_object *taint = document_append(patch, "spec.taints");
    document_set_string(taint, "key", CORDON_TAINT_KEY);
    document_set_string(taint, "effect", "NoSchedule");
}

static bool build_cordon_write(const struct controller_model *model, const char *key,
                               struct api_write *write) {
    static const char *const verbs[] = {[ACTION_CORDON] = "cordoned",
                                        [ACTION_TAINT] = "tainted",
                                        [ACTION_UNCORDON] = "uncordoned",
                                        [ACTION_UNTAINT] = "removed the taint of"};
    const struct node *node = cluster_find(model->cluster, KIND_NODE, key);
    AUTO(cordon_plan_release)
    cordon_plan plan = cordon_plan_build(model->cluster, &model->active_shifts);
    enum cordon_action action = choose_action(&plan, node);
    if (action == ACTION_NONE)
        return false;

    api_write_init(write, WRITE_PATCH, KIND_NODE, key, node->info.version);
    write->log_message = format_string("%s node %s", verbs[action], key);
    if (action == ACTION_CORDON || action == ACTION_UNCORDON)
        set_unschedulable(write->body, cordon_plan_find_shift(&plan, node, CORDON_UNSCHEDULABLE));
    else
        set_taints(write->body, node, action == ACTION_TAINT);
    return true;
}

const struct reconciler cordon_reconciler = {
    .name = "cordon",
    .list_keys = list_cordon_keys,
    .build_write = build_cordon_write,
};
