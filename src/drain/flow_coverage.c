#include "drain/flow_coverage.h"

const struct installed_frontend *flow_find_frontend(const struct flow_inputs *inputs,
                                                    const struct flow *flow,
                                                    const struct backend **backend) {
    if (!flow->is_translated)
        return nullptr;
    const struct table *table = &inputs->tables[address_get_family(&flow->backend)];
    const struct installed_frontend *installed =
        table_match(table, inputs->host_addresses, &flow->original_destination);
    if (!installed)
        return nullptr;
    *backend =
        port_plan_find_backend(installed->state.layout->plan, &flow->backend, flow->backend_port);
    return *backend ? installed : nullptr;
}

static struct flow_coverage make_coverage(const shift_set *shifts, const char *zone,
                                          const char *node, enum node_state node_state) {
    return (struct flow_coverage){.targets = {shifts_find_target(shifts->zones, zone),
                                              shifts_find_target(shifts->nodes, node)},
                                  .shifts = shifts,
                                  .shifting_rank = NO_RANK,
                                  .reset_scope = node_state == NODE_REACHABLE ? RESET_BOTH_ENDS
                                                                              : RESET_CLIENT};
}

static bool find_translated_coverage(const struct flow_inputs *inputs, const struct flow *flow,
                                     struct flow_coverage *coverage) {
    const struct backend *backend;
    const struct installed_frontend *installed = flow_find_frontend(inputs, flow, &backend);
    if (!installed)
        return false;
    const struct port_plan *plan = installed->state.layout->plan;
    const struct backend_state *state = port_plan_get_state(plan, backend);
    const struct selection *selection = &plan->profile->selection;
    const struct endpoint_class *class = port_plan_get_class(plan, backend);
    bool is_drainable =
        state->is_drainable && backend_get_flow_action(state, installed->state.sets) != FLOWS_KEEP;
    bool is_terminating = state->exclusion == EXCLUSION_TERMINATING && !selection->is_fallback &&
                          installed->state.sets == CLUSTER_SET && selection->ready_count;
    if (!is_drainable && !(is_terminating && state->shift_effect == SHIFT_EFFECT_SKIPPED))
        return false;
    *coverage = make_coverage(inputs->routing->shifts, class->zone, class->node, class->node_state);
    coverage->shifting_rank = is_drainable ? state->shift_rank : NO_RANK;
    coverage->skipped_ranks = selection->skipped_ranks;
    coverage->is_terminating = is_terminating;
    return true;
}

/* A flow in another conntrack zone belongs to a virtual switch, which a reset's probes bypass. One
 * from the host to its own Pod may be a kubelet's probe. */
static bool find_direct_coverage(const struct flow_inputs *inputs, const struct flow *flow,
                                 struct flow_coverage *coverage) {
    const struct marked_endpoint *endpoint =
        marked_endpoints_find(inputs->marked, &flow->original_destination);
    if (!endpoint || flow->zone != 0 ||
        (endpoint->is_local && addresses_contain(inputs->host_addresses, &flow->client)))
        return false;
    *coverage = make_coverage(inputs->routing->shifts, endpoint->zone, endpoint->node,
                              health_get_node_state(inputs->routing->health, endpoint->node));
    coverage->direct_endpoint = endpoint;
    coverage->has_local_client =
        !endpoint->is_local ||
        cidrs_contain(&inputs->routing->cluster->self->info.pod_cidrs, &flow->client);
    coverage->is_counted_elsewhere =
        endpoint->is_local && marked_endpoints_is_on_other_node(inputs->marked, &flow->client);
    return coverage->targets[0] || coverage->targets[1];
}

bool flow_find_coverage(const struct flow_inputs *inputs, const struct flow *flow,
                        struct flow_coverage *coverage) {
    return flow->is_translated ? find_translated_coverage(inputs, flow, coverage)
                               : find_direct_coverage(inputs, flow, coverage);
}

/* minRemainingPercent protects ready endpoints, so an idle drain, which fails no request, also
 * covers the terminating ones of an exempt port. */
bool flow_coverage_includes_rank(const struct flow_coverage *coverage, uint32_t rank) {
    if (rank == coverage->shifting_rank || !(coverage->skipped_ranks & rank_to_mask(rank)))
        return true;
    const struct active_shift *shift = &coverage->shifts->items[rank];
    return coverage->is_terminating && shift->drain_idle != NEVER && shift->drain == NEVER;
}
