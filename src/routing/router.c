#include "routing/router.h"

/* A Service whose entry has work in this update. */
struct work_item {
    const struct service *service;
    uint64_t size;
    int64_t growth;
};

struct update_run {
    struct router *router;
    const struct routing_inputs *inputs;
    VECTOR(struct work_item) queue;
    struct plan_update update;
};

static struct service_entry *get_entry(const struct router *router, const struct service *service) {
    assert(service->id < router->services.count);
    return &router->services.items[service->id];
}

static void request_work(struct update_run *run, const struct service *service,
                         enum planning_work work) {
    struct service_entry *entry = get_entry(run->router, service);
    if (entry->work == WORK_NONE)
        PUSH(run->queue, (struct work_item){.service = service});
    if (work > entry->work)
        entry->work = work;
}

static bool has_fixed_weights(const struct service_plan *plan) {
    FOR_EACH_IN(port, plan->ports, plan->port_count)
        if (!weighting_follows_shifts(port->plan->profile->bucket_set->key.weighting))
            return true;
    return false;
}

/* Costs time for each profile and each Service with fixed weights, but not for other Services. */
static void apply_shifts(struct update_run *run) {
    struct router *router = run->router;
    struct profile_pool *pool = &router->planner.pool;
    run->update.transitions = profile_pool_apply_shifts(pool, run->inputs->shifts);
    run->update.has_new_weights = true;
    uint32_t remaining_count = 0;
    FOR_EACH(id, router->fixed_service_ids) {
        struct service_entry *entry = &router->services.items[*id];
        entry->has_fixed_weights = entry->plan && has_fixed_weights(entry->plan);
        if (!entry->has_fixed_weights)
            continue;
        router->fixed_service_ids.items[remaining_count++] = *id;
        FOR_EACH_IN(port, entry->plan->ports, entry->plan->port_count) {
            if (port->plan->profile->regrouped_at == pool->shift_generation) {
                port->has_changed = true;
                request_work(run, entry->plan->service, WORK_LIST_ROUTES);
            }
        }
    }
    router->fixed_service_ids.count = remaining_count;
}

static void request_port_plans(struct update_run *run, const char *service_key) {
    const struct service *service = cluster_find(run->inputs->cluster, KIND_SERVICE, service_key);
    if (service)
        request_work(run, service, WORK_PLAN_PORTS);
}

static void apply_ejections(struct update_run *run) {
    struct router *router = run->router;
    const struct ejection_set *set = &run->inputs->health->ejections;
    FOR_EACH(key, router->ejection_service_keys)
        if (!ejection_set_find_service(set, *key))
            request_port_plans(run, *key);
    strings_release(&router->ejection_service_keys);
    FOR_EACH_HASHED(ejections, set->services) {
        PUSH(router->ejection_service_keys, copy_string(ejections->service_key));
        if (ejections->version > router->ejection_version)
            request_port_plans(run, ejections->service_key);
    }
    router->ejection_version = set->version;
}

static struct routing_versions get_versions(const struct routing_inputs *inputs) {
    return (struct routing_versions){.shifts = inputs->shifts->fingerprint,
                                     .strengths = inputs->shifts->strength_fingerprint,
                                     .shifted_nodes = inputs->shifts->node_fingerprint,
                                     .health = inputs->health->state_version,
                                     .node_ips = {inputs->node_ips[IPV4], inputs->node_ips[IPV6]},
                                     .is_self_known = inputs->self && inputs->self->has_info};
}

static enum planning_work get_work_for_all(const struct router *router,
                                           const struct routing_versions *next,
                                           const struct cluster_changes *changes) {
    const struct routing_versions *previous = &router->versions;
    if (!router->has_plans ||
        memcmp(previous->node_ips, next->node_ips, sizeof(next->node_ips)) != 0)
        return WORK_PLAN_SERVICE;
    if (changes->node_zones_changed || previous->shifted_nodes != next->shifted_nodes ||
        previous->health != next->health || previous->is_self_known != next->is_self_known)
        return WORK_PLAN_PORTS;
    return WORK_NONE;
}

bool router_has_urgent_change(const struct router *router, const struct routing_inputs *inputs,
                              const struct cluster_changes *changes) {
    struct routing_versions versions = get_versions(inputs);
    return versions.shifts != router->versions.shifts ||
           inputs->health->ejections.version != router->ejection_version ||
           get_work_for_all(router, &versions, changes) != WORK_NONE;
}

static void fill_queue(struct update_run *run, const struct cluster_changes *changes) {
    struct router *router = run->router;
    const struct routing_inputs *inputs = run->inputs;
    struct routing_versions versions = get_versions(inputs);
    while (router->services.count < inputs->cluster->service_id_count)
        PUSH(router->services, (struct service_entry){});

    FOR_EACH(change, changes->services) {
        request_work(run, change->service,
                     change->spec_changed ? WORK_PLAN_SERVICE : WORK_PLAN_PORTS);
        get_entry(router, change->service)->has_changed = true;
    }
    /* Another Service may have shrunk. */
    FOR_EACH(service, router->refused_services)
        request_work(run, *service, WORK_PLAN_SERVICE);
    router->refused_services.count = 0;
    struct profile_pool *pool = &router->planner.pool;
    bool has_new_distribution = node_distribution_update(&pool->nodes, inputs);
    run->update.has_new_shifts = versions.shifts != router->versions.shifts;
    if (run->update.has_new_shifts || versions.strengths != router->versions.strengths ||
        (has_new_distribution && pool->zone_aware_count))
        apply_shifts(run);
    if (inputs->health->ejections.version != router->ejection_version)
        apply_ejections(run);
    enum planning_work work_for_all = get_work_for_all(router, &versions, changes);
    if (work_for_all != WORK_NONE)
        FOR_EACH_OBJECT(service, service, inputs->cluster, KIND_SERVICE)
            request_work(run, service, work_for_all);
    router->versions = versions;
    router->has_plans = true;
}

static int compare_growth(const void *a, const void *b) {
    const struct work_item *left = a, *right = b;
    if (left->growth != right->growth)
        return COMPARE(left->growth, right->growth);
    return strcmp(left->service->object.key, right->service->object.key);
}

/* If not all Services fit, those that grow least come first. */
static void measure_services(struct update_run *run) {
    uint64_t highest_total = run->router->budget.total_size;
    FOR_EACH(item, run->queue) {
        const struct service_entry *entry = get_entry(run->router, item->service);
        if (entry->plan && !entry->has_changed && !entry->refusal)
            item->size = entry->size;
        else if (item->service->spec)
            item->size = limits_get_service_size(item->service, run->inputs->ignores_external_ips);
        item->growth = (int64_t)item->size - entry->size;
        if (item->growth > 0)
            highest_total += (uint64_t)item->growth;
    }
    if (highest_total > NAMESPACE_SIZE_LIMIT)
        SORT(run->queue, compare_growth);
}

/* Returns false if the Service is refused. It then keeps the plan that it has. */
static bool admit_service(struct update_run *run, const struct work_item *item) {
    struct router *router = run->router;
    struct service_entry *entry = get_entry(router, item->service);
    if (!entry->refusal && item->growth == 0)
        return true;
    struct error error;
    bool was_refused = entry->refusal != nullptr;
    bool is_refused = size_budget_resize(&router->budget, item->service->object.key, entry->size,
                                         item->size, &error) < 0;
    replace_string(&entry->refusal, is_refused ? copy_string(error.message) : nullptr);
    if (!is_refused) {
        entry->size = (uint32_t)item->size;
        return true;
    }
    PUSH(router->refused_services, item->service);
    if (!was_refused)
        PUSH(run->update.refusals,
             (struct service_refusal){.service = item->service,
                                      .reason = entry->refusal,
                                      .keeps_previous_plan = entry->plan != nullptr});
    return false;
}

static void replace_plan(struct update_run *run, struct service_entry *entry,
                         const struct service *service) {
    struct router *router = run->router;
    /* The new plan comes first, so that the profiles and zones that both use are kept. */
    struct service_plan *previous = entry->plan;
    entry->plan =
        service->spec ? service_plan_new(&router->planner, run->inputs, service) : nullptr;
    if (previous) {
        FOR_EACH_IN(route, &previous->routes[0], previous->route_count)
            route_table_remove(&router->routes, route);
        service_plan_free(previous);
    }
    if (entry->plan)
        FOR_EACH_IN(route, &entry->plan->routes[0], entry->plan->route_count)
            route_table_add(&router->routes, route);
}

/* The API server may give a frontend that a refused Service has released to another Service. */
static void remove_released_routes(struct router *router, struct service_plan *plan,
                                   const struct service_spec *spec) {
    frontend_vector ports = {}, node_ports = {};
    FOR_EACH(port, spec->ports) {
        PUSH(ports, (struct frontend){.port = port->number, .protocol = port->protocol});
        PUSH(node_ports, (struct frontend){.port = port->node_port, .protocol = port->protocol});
    }
    frontends_sort_unique(&ports);
    frontends_sort_unique(&node_ports);
    FOR_EACH_IN(route, &plan->routes[0], plan->route_count) {
        struct frontend port = {.port = route->frontend.port, .protocol = route->frontend.protocol};
        bool has_port = frontends_find(route->role == ROLE_NODE_PORT ? &node_ports : &ports, &port);
        if (!has_port || !route_address_is_in_spec(route, spec))
            route_table_remove(&router->routes, route);
    }
    RELEASE(ports);
    RELEASE(node_ports);
}

static void plan_service(struct update_run *run, const struct work_item *item) {
    struct router *router = run->router;
    struct service_entry *entry = get_entry(router, item->service);
    if (entry->work == WORK_LIST_ROUTES)
        return;
    if (!admit_service(run, item)) {
        if (entry->plan && entry->has_changed)
            remove_released_routes(router, entry->plan, item->service->spec);
        return;
    }
    if (entry->work == WORK_PLAN_SERVICE)
        replace_plan(run, entry, item->service);
    else if (entry->plan)
        service_plan_update_ports(entry->plan, &router->planner, run->inputs);
    if (entry->plan && !entry->has_fixed_weights && has_fixed_weights(entry->plan)) {
        entry->has_fixed_weights = true;
        PUSH(router->fixed_service_ids, item->service->id);
    }
}

/* A frontend may have gone, or passed to another Service. */
static void resolve_frontend(struct update_run *run, const struct frontend *frontend) {
    struct route *winner = route_table_find(&run->router->routes, frontend);
    if (!winner) {
        PUSH(run->update.removed, *frontend);
        return;
    }
    winner->service->ports[winner->port_index].has_changed = true;
    get_entry(run->router, winner->service->service)->has_changed = true;
    struct route_conflict conflict = {.winner = winner};
    for (const struct route *route = winner; route; route = route->next) {
        request_work(run, route->service->service, WORK_LIST_ROUTES);
        if (route->service != winner->service)
            conflict.loser = route;
    }
    if (conflict.loser)
        PUSH(run->update.conflicts, conflict);
}

static void list_changed_routes(struct update_run *run, const struct service_entry *entry) {
    struct service_plan *plan = entry->plan;
    service_plan_count_usage(plan);
    FOR_EACH_IN(route, &plan->routes[0], plan->route_count)
        if (route->is_active && route_get_port(route)->has_changed)
            PUSH(run->update.routes,
                 (struct route_update){.route = route, .has_service_changed = entry->has_changed});
    FOR_EACH_IN(port, plan->ports, plan->port_count)
        port->has_changed = false;
}

struct plan_update router_compute_plans(struct router *router, const struct routing_inputs *inputs,
                                        const struct cluster_changes *changes) {
    struct update_run run = {.router = router, .inputs = inputs};
    fill_queue(&run, changes);
    measure_services(&run);
    FOR_EACH(item, run.queue)
        plan_service(&run, item);

    frontend_vector changed_frontends = route_table_apply_changes(&router->routes);
    FOR_EACH(frontend, changed_frontends)
        resolve_frontend(&run, frontend);
    RELEASE(changed_frontends);

    FOR_EACH(item, run.queue) {
        struct service_entry *entry = get_entry(router, item->service);
        if (entry->plan)
            list_changed_routes(&run, entry);
        entry->work = WORK_NONE;
        entry->has_changed = false;
    }
    RELEASE(run.queue);
    return run.update;
}

const struct service_plan *router_find_plan(const struct router *router,
                                            const struct service *service) {
    return service && service->id < router->services.count ? get_entry(router, service)->plan
                                                           : nullptr;
}

const char *router_find_refusal(const struct router *router, const struct service *service) {
    return service && service->id < router->services.count ? get_entry(router, service)->refusal
                                                           : nullptr;
}

void router_add_stats(const struct router *router, enum family family,
                      struct routing_stats *stats) {
    FOR_EACH_HASHED(profile, router->planner.pool.profiles) {
        const uint32_t *counts = profile->port_counts[family];
        const struct selection *selection = &profile->selection;
        int64_t cluster_ports = counts[USAGE_CLUSTER_SET],
                local_ports = counts[USAGE_LOCAL_SET_ONLY];
        stats->ports += cluster_ports + local_ports;
        stats->endpoints_in_use +=
            cluster_ports * selection->cluster_count + local_ports * selection->local_count;
        stats->endpoints_excluded += cluster_ports * selection->excluded_count;
        if (selection->is_fallback)
            stats->fallback_ports += cluster_ports;
        if (selection_skips_any_shift(selection))
            stats->skipped_ports += cluster_ports;
        if (selection->cluster_count && !selection->local_count) {
            stats->internal_without_local += counts[USAGE_INTERNAL_LOCAL_POLICY];
            stats->external_without_local += counts[USAGE_EXTERNAL_LOCAL_POLICY];
        }
    }
}

struct routing_stats router_get_stats(const struct router *router) {
    struct routing_stats stats = {};
    FOR_EACH_FAMILY(family)
        router_add_stats(router, family, &stats);
    return stats;
}

void router_release(struct router *router) {
    route_table_release(&router->routes);
    FOR_EACH(entry, router->services) {
        if (entry->plan)
            service_plan_free(entry->plan);
        free(entry->refusal);
    }
    planner_release(&router->planner);
    size_budget_release(&router->budget);
    RELEASE(router->services);
    RELEASE(router->fixed_service_ids);
    RELEASE(router->refused_services);
    strings_release(&router->ejection_service_keys);
}
