#include "server/status.h"

#include "server/health_status.h"

#include <math.h>

/* Shares are added up as integers. */
constexpr double SHARE_SCALE = 1e6;

static void add_drain(json_object *entry, const struct agent_status *agent,
                      const struct active_shift *active) {
    const struct remaining_connections *remaining = drainer_find_remaining(agent->drainer, active);
    if (remaining)
        document_set_number(entry, "remainingConnections", remaining->count);
    if (active->drain != NEVER) {
        usec time_left = shift_get_drain_deadline(active) - get_monotonic_time();
        document_set_number(entry, "drainSecondsLeft",
                            time_left > 0 ? (time_left + SECOND - 1) / SECOND : 0);
        return;
    }
    if (active->origin == FROM_DETECTOR)
        return;
    bool is_local = active->origin == FROM_THIS_NODE;
    if (!is_local && !agent->api_source) {
        document_set_bool(entry, "isFromManifest", true);
        return;
    }
    const char *name = is_local ? active->name + strlen(LOCAL_SHIFT_PREFIX) : active->name;
    AUTO_FREE char *command = format_string("zoneproxy shift extend %s --drain 30s%s",
                                            active->shift->zone ? active->shift->zone->name : name,
                                            is_local ? " --local" : "");
    document_set_string(entry, "drainCommand", command);
}

static void add_shifts(json_object *status, const struct agent_status *agent, usec now) {
    document_set(status, "shifts", json_object_new_array());
    FOR_EACH_OBJECT(shift, shift, agent->cluster, KIND_SHIFT) {
        const struct active_shift *active = shifts_find(agent->shifts, shift->object.key);
        enum shift_state state = shift_get_state(agent->shifts, shift, now);
        usec ends = active ? active->ends_at : shift->expires;
        if (ends <= now)
            continue;
        AUTO_FREE char *target = shift_target_to_string(shift);
        json_object *entry = document_append(status, "shifts");
        document_set_string(entry, "name", shift->object.key);
        document_set_string(entry, "target", target);
        document_set_string(entry, "type", shift_type_to_string(shift->type));
        document_set_string(entry, "state", shift_state_to_string(state));
        document_set_string(entry, "comment", shift->comment);
        if (ends != NEVER)
            document_set_number(entry, "secondsLeft", (ends - now + SECOND - 1) / SECOND);
        AUTO_FREE char *amount = shift_amount_to_string(shift->amount);
        document_set_string(entry, "amount", amount);
        if (active)
            document_set_number(entry, "strengthPercent", active->strength);
        if (active && !active_shift_is_partial(active))
            add_drain(entry, agent, active);
    }
}

static json_object *find_or_add_zone(json_object *status, const char *zone) {
    FOR_EACH_ITEM(entry, document_get(status, "zones"))
        if (strings_equal(document_get_string(entry, "zone"), zone))
            return entry;
    json_object *entry = document_append(status, "zones");
    document_set_string(entry, "zone", zone);
    return entry;
}

static void add_to_number(json_object *entry, const char *key, int64_t amount) {
    document_set_number(entry, key, document_get_number(entry, key) + amount);
}

static int compare_zones(const void *a, const void *b) {
    return strcmp(document_get_string(*(json_object *const *)a, "zone"),
                  document_get_string(*(json_object *const *)b, "zone"));
}

/* Endpoints are counted once for each ClusterIP port. */
struct group_stats {
    const char *zone;
    int64_t in_use_count, excluded_count;
    double share; /* summed over the ports */
};

static void count_endpoints(const struct table *table, struct group_stats *groups) {
    FOR_EACH_HASHED(installed, table->frontends) {
        if (!installed->state.is_cluster_ip)
            continue;
        const struct profile *profile = installed->state.layout->plan->profile;
        for (size_t index = 0; index < profile->class_count; index++) {
            const struct zone_entry *zone = profile->assignments[index].zone;
            const struct backend_state *state = &profile->states[index];
            struct group_stats *stats = &groups[group_get_index(zone)];
            stats->zone = zone ? zone->name : nullptr;
            if (installed->state.sets & CLUSTER_SET)
                stats->share +=
                    profile_get_endpoint_share(profile, index) * profile->classes[index].count;
            if (state->sets & installed->state.sets)
                stats->in_use_count += profile->classes[index].count;
            else if (installed->state.sets & CLUSTER_SET && backend_is_excluded(state))
                stats->excluded_count += profile->classes[index].count;
        }
    }
}

/* Turns the sums over the ports into their means, in percent. */
static void normalize_shares(json_object *zones) {
    int64_t total = 0;
    FOR_EACH_ITEM(zone, zones)
        total += document_get_number(zone, "sharePercent");
    FOR_EACH_ITEM(zone, total ? zones : nullptr)
        document_set_number(zone, "sharePercent",
                            (document_get_number(zone, "sharePercent") * 100 + total / 2) / total);
}

static void add_zones(json_object *status, const struct agent_status *agent,
                      const struct connection_rates *rates) {
    const struct zone *own_zone = agent->cluster->self->info.zone;
    document_set(status, "zones", json_object_new_array());
    FOR_EACH_FAMILY(family) {
        const struct table *table = &agent->dataplane->tables[family];
        AUTO_FREE struct group_stats *groups = allocate_zeroed(GROUP_LIMIT, sizeof(*groups));
        for (size_t group = GROUP_FIRST_ZONE; group < table->chains.groups.count; group++) {
            const struct zone_entry *zone = table->chains.groups.items[group].zone;
            groups[group].zone = zone ? zone->name : nullptr;
        }
        groups[GROUP_LOCAL].zone = own_zone ? own_zone->name : nullptr;
        count_endpoints(table, groups);
        for (size_t group = 0; group < GROUP_LIMIT; group++) {
            int64_t rate = connection_rates_get(rates, family, group);
            if (!groups[group].in_use_count && !groups[group].excluded_count && !rate)
                continue;
            json_object *entry = find_or_add_zone(status, groups[group].zone);
            add_to_number(entry, "endpointsInUse", groups[group].in_use_count);
            add_to_number(entry, "endpointsLeftOut", groups[group].excluded_count);
            add_to_number(entry, "connectionsPerSecond", rate);
            add_to_number(entry, "sharePercent", llround(groups[group].share * SHARE_SCALE));
        }
    }
    normalize_shares(document_get(status, "zones"));
    json_object_array_sort(document_get(status, "zones"), compare_zones);
}

static void set_sorted_names(json_object *status, const char *key, string_vector *names) {
    strings_sort(names);
    document_set(status, key, document_from_strings(names));
    strings_release(names);
}

struct affected_services status_list_affected_services(const struct router *router) {
    struct affected_services services = {};
    FOR_EACH(entry, router->services) {
        if (entry->plan && service_plan_falls_back(entry->plan))
            PUSH(services.fallbacks, copy_string(entry->plan->service->object.key));
        if (entry->plan && (service_plan_skips_shift(entry->plan, FULL_SHIFTS) ||
                            service_plan_skips_shift(entry->plan, PARTIAL_SHIFTS)))
            PUSH(services.skips, copy_string(entry->plan->service->object.key));
    }
    FOR_EACH(service, router->refused_services)
        PUSH(services.refused, copy_string((*service)->object.key));
    return services;
}

static void add_services(json_object *status, const struct router *router) {
    struct affected_services services = status_list_affected_services(router);
    set_sorted_names(status, "fallbacks", &services.fallbacks);
    set_sorted_names(status, "skips", &services.skips);
    set_sorted_names(status, "refusedServices", &services.refused);
}

const char *status_describe_source(const struct agent_status *agent) {
    if (!agent->api_source)
        return "manifests";
    const struct reflector *reflectors = agent->api_source->reflectors;
    if (reflectors[KIND_SERVICE].is_failing || reflectors[KIND_SLICE].is_failing)
        return "API server unreachable";
    if (!reflectors[KIND_SERVICE].has_synced || !reflectors[KIND_SLICE].has_synced)
        return "waiting for the API server";
    return reflectors[KIND_SHIFT].is_failing ? "API server, without ZoneShifts" : HEALTHY_SOURCE;
}

json_object *describe_status(const struct agent_status *agent,
                             const struct connection_rates *rates) {
    const struct zone *zone = agent->cluster->self->info.zone;
    usec now = get_wall_time();
    json_object *status = check_allocation(json_object_new_object());
    document_set_string(status, "node", agent->config->node_name);
    document_set_string(status, "zone", zone ? zone->name : "");
    document_set_string(status, "source", status_describe_source(agent));
    document_set_bool(status, "inSync", agent->is_in_sync);
    document_set_bool(status, "kubeProxyRunning", agent->is_kube_proxy_running);
    if (agent->last_synced_at)
        document_set_number(status, "secondsSinceSync", (now - agent->last_synced_at) / SECOND);
    document_set_number(status, "servicePorts", router_get_stats(agent->router).ports);
    add_shifts(status, agent, now);
    add_zones(status, agent, rates);
    health_status_add(status, agent);
    add_services(status, agent->router);
    return status;
}
