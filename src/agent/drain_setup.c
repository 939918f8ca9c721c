#include "agent/drain_setup.h"

/* Lets the commit of the shift finish first. */
constexpr usec MIN_LIST_DELAY = 10 * MILLISECOND;

void drain_setup_start(struct agent *agent) {
    drainer_open(&agent->drainer, &agent->routing_inputs, &agent->router, &agent->dataplane);
}

static void update_drainer(void *context) {
    struct agent *agent = context;
    const struct headless_slices *headless = agent->headless_slices;
    drainer_update(
        &agent->drainer,
        (struct drain_conditions){.is_in_sync = agent->sync.phase == SYNC_SERVING,
                                  .has_all_slices = !headless || headless->reflector.has_synced,
                                  .headless = headless ? headless->cluster : nullptr});
}

/* The controller marks slices only for ZoneShift objects. A rebalance needs them after the shift.
 */
static bool needs_headless_slices(const struct agent *agent) {
    if (agent->headless_slices && agent->drainer.direct_clients.service_count)
        return true;
    FOR_EACH(active, agent->shifts)
        if (active->origin == FROM_CLUSTER && !active_shift_is_partial(active))
            return agent->api_source;
    return false;
}

void drain_setup_update(struct agent *agent) {
    if (!needs_headless_slices(agent))
        headless_slices_free(TAKE(agent->headless_slices));
    else if (!agent->headless_slices)
        agent->headless_slices =
            headless_slices_new(&agent->api_source->api, agent->config->node_name,
                                MIN_LIST_DELAY + cluster_get_request_jitter(agent->cluster),
                                (struct callback){.function = update_drainer, .context = agent});
    update_drainer(agent);
}

uint64_t drain_setup_hash_exemptions(const struct agent *agent,
                                     const struct cluster_changes *changes) {
    uint64_t sum = 0;
    if (!agent_has_pool_drain(agent))
        return sum;
    FOR_EACH(change, changes->services) {
        const struct service_plan *plan = router_find_plan(&agent->router, change->service);
        for (uint32_t index = 0; plan && index < plan->port_count; index++) {
            const struct selection *selection = &plan->ports[index].plan->profile->selection;
            uint64_t parts[] = {change->service->id, index, selection->skipped_ranks,
                                selection->is_fallback};
            if (selection->skipped_ranks || selection->is_fallback)
                sum += hash_bytes(parts, sizeof(parts));
        }
    }
    return sum;
}

void drain_setup_stop(struct agent *agent) {
    drainer_close(&agent->drainer);
    headless_slices_free(TAKE(agent->headless_slices));
}
