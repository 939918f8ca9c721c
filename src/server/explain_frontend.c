#include "server/explain_frontend.h"

#include "server/health_status.h"

#include <ctype.h>

static const char *describe_use(const struct backend_state *state) {
    if (state->priority >= PRIORITY_READY_UNREACHABLE)
        return "in use although its node is dead, because nothing better is left";
    if (state->priority == PRIORITY_READY_EJECTED)
        return "in use although ejected, because nothing better is left";
    if (state->shift_effect >= SHIFT_EFFECT_SHIFTED)
        return "in use although shifted, because nothing better is left";
    if (state->shift_effect == SHIFT_EFFECT_SKIPPED)
        return "in use although shifted, because too few would remain";
    return state->priority == PRIORITY_READY
               ? "in use"
               : "in use although terminating, because nothing better is left";
}

static char *describe_state(const struct endpoint_class *class, const struct backend_state *state,
                            enum backend_set sets, const shift_set *shifts) {
    static const char *const exclusions[] = {[EXCLUSION_NOT_READY] = "not ready",
                                             [EXCLUSION_TERMINATING] = "terminating",
                                             [EXCLUSION_UNREACHABLE] = "its node is dead",
                                             [EXCLUSION_EJECTED] = "ejected",
                                             [EXCLUSION_TOPOLOGY_HINT] =
                                                 "its topology hint is for another zone or node"};
    if (state->sets & sets & CLUSTER_SET && backend_is_reduced(state))
        return format_string("in use, under partial shift %s",
                             shifts->items[state->shift_rank].name);
    if (state->sets & sets & CLUSTER_SET)
        return copy_string(describe_use(state));
    if (state->sets & sets)
        return copy_string(sets == BOTH_SETS ? "in use for outside clients" : "in use");
    if (sets == LOCAL_SET && class->flags & CLASS_LOCAL && class->flags & CLASS_EJECTED)
        return copy_string(exclusions[EXCLUSION_EJECTED]);
    if (sets == LOCAL_SET && (state->is_eligible || state->exclusion == EXCLUSION_NONE))
        return copy_string("on another node, and the traffic policy is Local");
    if (state->exclusion != EXCLUSION_SHIFT)
        return copy_string(exclusions[state->exclusion]);
    assert(state->shift_rank < shifts->count);
    return format_string("excluded by shift %s", shifts->items[state->shift_rank].name);
}

/* As nft prints it. */
static char *format_key(const struct frontend *frontend) {
    byte_vector key = {};
    if (!address_is_any(&frontend->address))
        append_string(&key, "%s . ", address_to_string(&frontend->address).text);
    append_string(&key, "%s . %u", protocol_to_string((uint8_t)frontend->protocol), frontend->port);
    FOR_EACH(character, key)
        *character = (char)tolower((unsigned char)*character);
    return key.items;
}

static void add_elements(json_object *entry, const struct frontend_state *state,
                         const struct backend *backend, const char *key) {
    AUTO(strings_release) string_vector elements = {};
    AUTO(strings_release) string_vector maps = {};
    for (enum backend_set set = CLUSTER_SET; set <= LOCAL_SET; set++) {
        uint32_t slot = frontend_get_slot(state, set, backend);
        if (slot == NO_SLOT)
            continue;
        PUSH(elements, format_string("%s . %u : %s . %u", key, slot,
                                     address_to_string(&backend->address).text, backend->port));
        PUSH(maps, copy_string(set_schemas[get_group_map(state->map, slot_get_group(slot))].name));
    }
    document_set(entry, "elements", document_from_strings(&elements));
    document_set(entry, "maps", document_from_strings(&maps));
}

/* Of the connections of this node's own clients. */
static void add_share(json_object *endpoint, const struct profile *profile,
                      const struct backend *backend, enum backend_set sets) {
    double share = 0;
    if (sets & CLUSTER_SET)
        share = profile_get_endpoint_share(profile, backend->class_index);
    else if (profile->states[backend->class_index].sets & LOCAL_SET)
        share = 1.0 / profile->selection.local_count;
    document_set_decimal(endpoint, "sharePercent", share * 100);
}

/* `installed` is NULL without an agent. */
static void add_endpoints(json_object *entry, const struct explain_source *source,
                          const struct route *route, const struct frontend_state *installed) {
    /* Plans have no node names. The spec of a refused Service may not be the one that was planned.
     */
    const struct service *service = route->service->service;
    port_endpoint_vector endpoints = {};
    if (service->spec && !router_find_refusal(source->router, service))
        port_endpoints_list(service_get_port_query(service, route->port_index),
                            source->cluster->self, &endpoints);
    const struct port_plan *plan =
        installed ? installed->layout->plan : route_get_port(route)->plan;
    enum backend_set sets = installed ? installed->sets : route_get_sets(route);
    AUTO_FREE char *key = format_key(&route->frontend);
    document_set_bool(
        entry, "zoneAware",
        sets & CLUSTER_SET && plan->backend_count &&
            class_is_zone_aware(&plan->profile->classes[0], &plan->profile->pool->nodes));
    document_set(entry, "endpoints", json_object_new_array());
    FOR_EACH_IN(backend, &plan->backends[0], plan->backend_count) {
        const struct backend_state *state = port_plan_get_state(plan, backend);
        const struct port_endpoint *listed =
            port_endpoints_find(&endpoints, &backend->address, backend->port);
        const struct node *node = listed ? listed->attributes->node : nullptr;
        json_object *endpoint = document_append(entry, "endpoints");
        AUTO_FREE char *reason =
            describe_state(port_plan_get_class(plan, backend), state, sets, source->shifts);
        document_set_string(endpoint, "address",
                            address_port_to_string(&backend->address, backend->port).text);
        document_set_string(endpoint, "node", node ? node->object.key : "");
        document_set_string(endpoint, "zone",
                            string_or_default(port_plan_get_class(plan, backend)->zone, ""));
        document_set_bool(endpoint, "inUse", state->sets & sets);
        document_set_string(endpoint, "reason", reason);
        add_share(endpoint, plan->profile, backend, sets);
        if (!installed)
            continue;
        if (node)
            health_status_add_endpoint_node(endpoint, source->agent, node->object.key);
        health_status_add_endpoint_ejection(endpoint, source->agent, route, backend);
        add_elements(endpoint, installed, backend, key);
    }
    RELEASE(endpoints);
}

static void add_verdict_element(json_object *entry, const struct frontend *frontend,
                                const struct frontend_state *state) {
    AUTO_FREE char *key = format_key(frontend);
    AUTO_FREE char *element = state->entry ? format_string("%s : goto %s", key, state->entry->name)
                                           : format_string("%s : drop", key);
    AUTO_FREE char *maps = state->map < SET_LARGE_BACKENDS
                               ? copy_string(set_schemas[state->map].name)
                               : format_string("large-%u*", get_shard_index(state->map));
    document_set_string(entry, "map", set_schemas[get_verdict_map(frontend)].name);
    document_set_string(entry, "element", element);
    document_set_string(entry, "backendMap", maps);
}

void explain_add_frontend(json_object *description, const struct explain_source *source,
                          const struct route *route) {
    static const char *const roles[] = {[ROLE_CLUSTER_IP] = "ClusterIP",
                                        [ROLE_BALANCER_IP] = "load balancer",
                                        [ROLE_EXTERNAL_IP] = "externalIP",
                                        [ROLE_NODE_PORT] = "NodePort"};
    const struct frontend *frontend = &route->frontend;
    enum family family = address_get_family(&frontend->address);
    const struct installed_frontend *installed =
        source->agent ? table_find(&source->agent->dataplane->tables[family], frontend) : nullptr;
    bool is_served = source->agent ? installed != nullptr : source->enabled_families[family];
    AUTO_FREE char *name = frontend_to_string(frontend);
    json_object *entry = document_append(description, "frontends");
    document_set_string(entry, "frontend", name);
    document_set_string(entry, "role", roles[route->role]);
    if (!route->is_active || !is_served) {
        const struct route *winner = route_table_find(&source->router->routes, frontend);
        document_set_string(entry, "servedBy",
                            is_served ? route_get_service_key(winner) : "nobody");
        return;
    }
    if (installed)
        add_verdict_element(entry, frontend, &installed->state);
    add_endpoints(entry, source, route, installed ? &installed->state : nullptr);
}
