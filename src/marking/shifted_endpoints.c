#include "marking/shifted_endpoints.h"

static const struct port_plan *ensure_port_plan(struct shifted_endpoints *shifted,
                                                struct port_query query) {
    FOR_EACH(port, shifted->ports)
        if (port->query.family == query.family && compare_ports(port->query.port, query.port) == 0)
            return port->plan;
    struct routing_inputs inputs = {.health = shifted->inputs->health,
                                    .shifts = shifted->inputs->shifts};
    struct port_plan *plan = port_plan_new(&shifted->planner, &inputs, query);
    PUSH(shifted->ports, (struct planned_port){.query = query, .plan = plan});
    return plan;
}

static const struct shift *find_excluding_shift(const struct mark_inputs *inputs,
                                                const struct backend_state *state) {
    if (state->shift_effect >= SHIFT_EFFECT_SHIFTED)
        return inputs->shifts->items[state->shift_rank].shift;
    return state->exclusion == EXCLUSION_UNREACHABLE ? inputs->outage : nullptr;
}

struct endpoint_exclusion shifted_endpoints_get_exclusion(struct shifted_endpoints *shifted,
                                                          const struct slice *slice,
                                                          const struct endpoint *endpoint) {
    if (slice->service->spec->ignores_shifts)
        return (struct endpoint_exclusion){.outcome = OUTCOME_IGNORES_SHIFTS};
    struct endpoint_exclusion exclusion = {.outcome = OUTCOME_MARKED, .is_by_zone = true};
    const struct port *ports = slice->ports.count ? slice->ports.items : &absent_port;
    FOR_EACH_IN(port, ports, slice->ports.count ? slice->ports.count : 1) {
        struct port_query query = {
            .service = slice->service, .port = port, .family = slice->family};
        const struct port_plan *plan = ensure_port_plan(shifted, query);
        const struct backend *backend =
            port_plan_find_backend(plan, &endpoint->address, slice_get_target_port(slice, query));
        const struct backend_state *state = port_plan_get_state(plan, backend);
        const struct shift *shift = find_excluding_shift(shifted->inputs, state);
        if (!shift)
            return (struct endpoint_exclusion){.outcome = OUTCOME_TOO_FEW_ENDPOINTS};
        if (plan->profile->selection.is_fallback)
            return (struct endpoint_exclusion){.outcome = OUTCOME_NO_OTHER_ENDPOINT};
        if (!exclusion.shift)
            exclusion.shift = shift;
        if (!shift->zone || shift->zone != endpoint->attributes->zone)
            exclusion.is_by_zone = false;
    }
    return exclusion;
}

void shifted_endpoints_release(struct shifted_endpoints *shifted) {
    FOR_EACH(port, shifted->ports)
        port_plan_release(port->plan);
    RELEASE(shifted->ports);
    planner_release(&shifted->planner);
}
