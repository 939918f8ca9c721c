#include "dataplane/stale_flows.h"

static enum stale_state get_stale_flows(enum transitions transitions, uint16_t protocol) {
    if (protocol == IPPROTO_UDP) {
        bool ends_flows = transitions & (TRANSITION_DROP_PENDING | TRANSITION_MOVE_PENDING |
                                         TRANSITION_RESET_ALL);
        return ends_flows ? STALE_UDP_FLOWS : 0;
    }
    enum stale_state stale = 0;
    if (transitions & TRANSITION_DROP_PENDING ||
        (transitions & TRANSITION_REMOVED && protocol == IPPROTO_SCTP))
        stale |= STALE_DESTINATIONS;
    if (transitions & TRANSITION_MOVE_PENDING)
        stale |= STALE_PENDING_CONNECTS;
    if (transitions & TRANSITION_RESET_ALL)
        stale |= STALE_CONNECTIONS;
    return stale;
}

static enum transitions get_transitions(const struct frontend_state *before,
                                        const struct frontend_state *after) {
    enum transitions transitions = 0;
    struct backend_pairs pairs = {.plan_before = before->layout->plan,
                                  .plan_after = after->layout->plan};
    while (backend_pairs_advance(&pairs)) {
        const struct backend_state *state_before =
            pairs.before ? port_plan_get_state(pairs.plan_before, pairs.before) : nullptr;
        const struct backend_state *state_after =
            pairs.after ? port_plan_get_state(pairs.plan_after, pairs.after) : nullptr;
        transitions |=
            backend_get_transitions(state_before, before->sets, state_after, after->sets);
    }
    return transitions;
}

static bool has_reachable_backend(const struct frontend_state *state) {
    const struct profile *profile = state->layout->plan->profile;
    for (uint32_t index = 0; index < profile->class_count; index++)
        if (profile->states[index].sets & state->sets &&
            profile->classes[index].node_state == NODE_REACHABLE)
            return true;
    return false;
}

enum stale_state stale_state_after_change(const struct frontend_change *change) {
    const struct frontend_state *before = &change->before, *after = &change->after;
    /* Packets that were sent before a frontend existed have left untranslated entries. */
    enum transitions transitions =
        before->layout && after->layout ? get_transitions(before, after) : TRANSITION_DROP_PENDING;
    enum stale_state stale = get_stale_flows(transitions, change->frontend.protocol);
    bool may_deselect = !after->record_affinity || before->sets != after->sets ||
                        transitions & TRANSITION_DESELECTED;
    if (before->record_affinity && may_deselect)
        stale |= STALE_AFFINITY;
    if (before->layout && !has_reachable_backend(before))
        stale |= STALE_FALLBACK_CONNECTIONS;
    return stale;
}

enum stale_state stale_state_after_shift(enum transitions transitions, bool has_affinity) {
    enum stale_state stale =
        get_stale_flows(transitions, IPPROTO_UDP) | get_stale_flows(transitions, IPPROTO_TCP);
    if (has_affinity && transitions & TRANSITION_DESELECTED)
        stale |= STALE_AFFINITY;
    return stale;
}

static bool was_removed(struct node_port_scope scope, const frontend_vector *removed,
                        const struct frontend *destination) {
    struct frontend node_port = frontend_as_node_port(destination);
    return frontends_find(removed, destination) ||
           (frontends_find(removed, &node_port) &&
            node_port_scope_contains(scope, &destination->address));
}

static const struct backend_state *find_backend_state(const struct installed_frontend *installed,
                                                      const struct address *address,
                                                      uint16_t port) {
    const struct port_plan *plan = installed->state.layout->plan;
    const struct backend *backend = port_plan_find_backend(plan, address, port);
    return backend ? port_plan_get_state(plan, backend) : nullptr;
}

/* The address of a removed endpoint may go to another Pod. An answered TCP entry stays all the
 * same, because its endpoint may only have lost a label. An SCTP client reuses its source port, so
 * that entry would capture each new association. */
bool flow_is_stale(const struct table *table, const address_vector *host_addresses,
                   const frontend_vector *removed, const struct flow *flow) {
    const struct frontend *destination = &flow->original_destination;
    bool is_pending = destination->protocol == IPPROTO_UDP || !flow->is_answered;
    bool ends_with_backend =
        flow->is_translated && (is_pending || destination->protocol != IPPROTO_TCP);
    const struct installed_frontend *installed = table_match(table, host_addresses, destination);
    if (!installed)
        return ends_with_backend &&
               was_removed(table_get_node_port_scope(table, host_addresses), removed, destination);
    const struct backend_state *state =
        find_backend_state(installed, &flow->backend, flow->backend_port);
    if (!state)
        return is_pending || ends_with_backend;
    enum flow_action action = backend_get_flow_action(state, installed->state.sets);
    return is_pending ? action != FLOWS_KEEP : action == FLOWS_RESET_ALL;
}

frontend_vector list_unselected_backends(const struct table *table,
                                         const frontend_vector *reset_backends) {
    frontend_vector selected = {}, unselected = {};
    if (!reset_backends->count)
        return unselected;
    FOR_EACH_HASHED(installed, table->frontends) {
        const struct port_plan *plan = installed->state.layout->plan;
        FOR_EACH_IN(backend, &plan->backends[0], plan->backend_count) {
            struct frontend key = {.address = backend->address,
                                   .port = backend->port,
                                   .protocol = installed->frontend.protocol};
            if (!(port_plan_get_state(plan, backend)->sets & installed->state.sets) ||
                !frontends_find(reset_backends, &key))
                continue;
            PUSH(selected, key);
            key.port = 0;
            PUSH(selected, key);
        }
    }
    frontends_sort_unique(&selected);
    FOR_EACH(backend, *reset_backends)
        if (!frontends_find(&selected, backend))
            PUSH(unselected, *backend);
    RELEASE(selected);
    return unselected;
}

static constexpr struct reset_order NO_RESET = {.scope = RESET_NOTHING};
static constexpr struct reset_order DEAD_NODE_RESET = {.scope = RESET_CLIENT,
                                                       .cause = RESET_CAUSE_DEAD_NODE};

static struct reset_order get_planned_reset_order(const struct frontend_state *state,
                                                  const struct backend *backend) {
    const struct port_plan *plan = state->layout->plan;
    if (backend_get_flow_action(port_plan_get_state(plan, backend), state->sets) != FLOWS_RESET_ALL)
        return NO_RESET;
    enum node_state node_state = port_plan_get_class(plan, backend)->node_state;
    if (node_state == NODE_UNREACHABLE_RESET)
        return DEAD_NODE_RESET;
    return (struct reset_order){.scope =
                                    node_state == NODE_REACHABLE ? RESET_BOTH_ENDS : RESET_CLIENT,
                                .cause = RESET_CAUSE_DRAIN};
}

/* A flow in another conntrack zone belongs to a virtual switch, which a reset's probes bypass. */
static bool is_direct_flow_reset(const struct reset_inputs *inputs, const struct flow *flow,
                                 struct frontend backend) {
    if (!frontends_find(inputs->reset_backends, &backend))
        backend.port = 0;
    return flow->zone == 0 && frontends_find(inputs->unselected_backends, &backend);
}

struct reset_order flow_get_reset_order(const struct reset_inputs *inputs,
                                        const struct flow *flow) {
    const struct frontend *destination = &flow->original_destination;
    if (destination->protocol != IPPROTO_TCP || !flow->is_answered || flow->is_closed)
        return NO_RESET;
    struct frontend key = {
        .address = flow->backend, .port = flow->backend_port, .protocol = IPPROTO_TCP};
    if (!flow->is_translated)
        return is_direct_flow_reset(inputs, flow, key) ? DEAD_NODE_RESET : NO_RESET;
    bool is_listed = frontends_find(inputs->reset_backends, &key);
    const struct installed_frontend *installed =
        table_match(inputs->table, inputs->host_addresses, destination);
    if (!installed)
        return NO_RESET;
    const struct backend *backend =
        port_plan_find_backend(installed->state.layout->plan, &key.address, key.port);
    if (backend)
        return get_planned_reset_order(&installed->state, backend);
    return is_listed && has_reachable_backend(&installed->state) ? DEAD_NODE_RESET : NO_RESET;
}

/* The sets that a client's connections draw from. An address does not tell the interface. */
static enum backend_set get_client_sets(const struct table *table,
                                        const address_vector *host_addresses,
                                        const struct installed_frontend *installed,
                                        const struct address *client) {
    if (installed->state.sets != BOTH_SETS)
        return installed->state.sets;
    if (cidrs_contain(&table->settings.pod_range, client) ||
        addresses_contain(host_addresses, client))
        return CLUSTER_SET;
    return *table->settings.pod_interface ? BOTH_SETS : LOCAL_SET;
}

bool affinity_entry_is_stale(const struct table *table, const address_vector *host_addresses,
                             const struct element *entry) {
    const struct installed_frontend *installed =
        table_match(table, host_addresses, &entry->key.frontend);
    if (!installed || !installed->state.record_affinity)
        return true;
    const struct backend_state *state =
        find_backend_state(installed, entry->backend, entry->backend_port);
    return !state ||
           !(state->sets & get_client_sets(table, host_addresses, installed, &entry->key.source));
}
