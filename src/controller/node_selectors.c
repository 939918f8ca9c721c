/* Under a CRD without status.nodes, keeps a shift's spec.nodes equal to the Nodes that its
 * nodeSelector matches. Otherwise shift_status.c writes them to the status. */
#include "controller/conditions.h"
#include "controller/reconcilers.h"

static bool build_nodes_write(const struct controller_model *model, const char *key,
                              struct api_write *write) {
    const struct shift *shift = cluster_find(model->cluster, KIND_SHIFT, key);
    if (!shift || shift->expires <= model->now || shift_has_current_schema(shift))
        return false;
    const struct selector_match *match =
        selector_matches_find(&model->selector_matches, shift->node_selector);
    if (!match || match->is_invalid || shift_has_node_names(shift, &match->node_names))
        return false;

    api_write_init(write, WRITE_PATCH, KIND_SHIFT, key, shift->version);
    write->log_message = format_string("shift %s now covers %u %s", key, match->node_names.count,
                                       select_plural(match->node_names.count, "node", "nodes"));
    document_set(write->body, "spec.nodes", document_from_strings(&match->node_names));
    return true;
}

const struct reconciler node_selector_reconciler = {
    .name = "selector",
    .list_keys = list_shift_keys,
    .build_write = build_nodes_write,
};
