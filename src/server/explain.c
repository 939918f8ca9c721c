#include "server/explain.h"

constexpr int SUGGESTION_LIMIT = 8;

static json_object *create_description(const struct explain_source *source,
                                       const struct service_plan *plan) {
    const struct service *service = plan->service;
    const char *refusal = router_find_refusal(source->router, service);
    json_object *description = check_allocation(json_object_new_object());
    document_set_string(description, "service", service->object.key);
    document_set_number(description, "affinitySeconds", plan->affinity_seconds);
    document_set_bool(description, "ignoresShifts", service->spec && service->spec->ignores_shifts);
    document_set_bool(description, "ignoresEjections",
                      service->spec && service->spec->ignores_ejections);
    if (refusal)
        document_set_string(description, "refusal", refusal);
    return description;
}

static json_object *describe_address(const struct explain_source *source,
                                     struct frontend destination) {
    json_object *description = nullptr;
    enum family family = address_get_family(&destination.address);
    address_vector host_addresses = {};
    /* Of another node, only the addresses in its Node are known. */
    cidr_vector any_range = {.items = &(struct cidr){.address = address_make_any(family)},
                             .count = 1};
    struct node_port_scope scope = {.ranges = &any_range,
                                    .host_addresses = &source->cluster->self->info.addresses};
    if (source->agent) {
        host_get_addresses(&host_addresses);
        scope =
            table_get_node_port_scope(&source->agent->dataplane->tables[family], &host_addresses);
    }
    FOR_EACH_IN(protocol, port_protocols, PORT_PROTOCOL_COUNT) {
        destination.protocol = *protocol;
        const struct route *route = route_table_match(&source->router->routes, scope, &destination);
        if (!route)
            continue;
        if (!description)
            description = create_description(source, route->service);
        explain_add_frontend(description, source, route);
    }
    RELEASE(host_addresses);
    return description;
}

enum similarity { SAME_NAME, SAME_NAMESPACE, ANY_SERVICE };

static bool is_similar(const char *key, const char *other, enum similarity similarity) {
    const char *separator = strchr(key, '/');
    if (similarity == SAME_NAME)
        return strings_equal(strchr(other, '/'), separator);
    return similarity == ANY_SERVICE || strncmp(other, key, (size_t)(separator - key + 1)) == 0;
}

static char *suggest_services(const struct explain_source *source, const char *key) {
    AUTO(strings_release) string_vector names = {};
    for (enum similarity similarity = SAME_NAME; similarity <= ANY_SERVICE; similarity++) {
        FOR_EACH_OBJECT(service, service, source->cluster, KIND_SERVICE) {
            const char *other = service->object.key;
            if (names.count < SUGGESTION_LIMIT && router_find_plan(source->router, service) &&
                is_similar(key, other, similarity) && !strings_contain(&names, other))
                PUSH(names, copy_string(other));
        }
    }
    return strings_join(&names, ", ");
}

static const char *describe_readiness(enum endpoint_flags flags, bool is_shifted) {
    if (flags & MARKED)
        return "marked as terminating by a shift, so DNS omits it";
    if (!(flags & READY))
        return flags & TERMINATING ? "terminating" : "not ready";
    return is_shifted ? "ready; a shift covers it, but it is not marked" : "ready";
}

static void add_headless_endpoint(json_object *description, const struct explain_source *source,
                                  const struct endpoint *endpoint) {
    const struct endpoint_attributes *attributes = endpoint->attributes;
    const char *node_name = attributes->node ? attributes->node->object.key : "";
    const struct zone *zone = cluster_get_endpoint_zone(source->cluster, attributes);
    json_object *entry = document_append(description, "endpoints");
    document_set_string(entry, "address", address_to_string(&endpoint->address).text);
    document_set_string(entry, "node", node_name);
    document_set_string(entry, "zone", zone ? zone->name : "");
    document_set_bool(entry, "marked", attributes->flags & MARKED);
    document_set_string(entry, "reason",
                        describe_readiness(attributes->flags,
                                           shifts_cover(source->shifts, attributes->node, zone)));
}

static json_object *describe_headless_service(const struct explain_source *source,
                                              const struct service *service) {
    json_object *description = check_allocation(json_object_new_object());
    document_set_string(description, "service", service->object.key);
    document_set_bool(description, "headless", true);
    document_set(description, "frontends", json_object_new_array());
    document_set(description, "endpoints", json_object_new_array());
    for (const struct slice *slice = service->slices; slice; slice = slice->next)
        FOR_EACH(endpoint, slice->endpoints)
            add_headless_endpoint(description, source, endpoint);
    return description;
}

static bool is_valid_service_key(const char *key) {
    AUTO_FREE char *copy = copy_string(key);
    char *name = copy;
    const char *namespace = strsep(&name, "/");
    return *namespace && is_dns_label(namespace) && !string_is_empty(name) && is_dns_label(name);
}

/* `error` says that no such Service is served. A failed lookup is added to it. */
static json_object *look_up_headless_service(const struct explain_source *source, struct api *api,
                                             struct headless_lookup *lookup, const char *key,
                                             struct error *error) {
    if (lookup->state == LOOKUP_IDLE && api)
        headless_lookup_start(lookup, api, key);
    else if (lookup->state == LOOKUP_IDLE)
        headless_lookup_read_manifests(lookup, source->agent->config->manifests, key);
    if (lookup->state != LOOKUP_FINISHED || !strings_equal(lookup->key, key)) {
        error_set(error, "the agent is busy with another lookup of a headless Service; try again");
        return nullptr;
    }
    const struct service *service = headless_lookup_get_service(lookup);
    json_object *description = service ? describe_headless_service(source, service) : nullptr;
    if (lookup->failure)
        error_prefix(error, "cannot check whether %s is headless (%.300s)", key, lookup->failure);
    headless_lookup_reset(lookup);
    return description;
}

json_object *explain_target(const struct explain_source *source, struct api *api,
                            struct headless_lookup *lookup, const char *target,
                            struct error *error) {
    struct frontend destination = {};
    AUTO_FREE char *key =
        strchr(target, '/') ? copy_string(target) : object_build_key(KIND_SERVICE, nullptr, target);
    const struct service *service = cluster_find(source->cluster, KIND_SERVICE, key);
    const struct service_plan *plan = router_find_plan(source->router, service);
    const char *refusal = router_find_refusal(source->router, service);
    json_object *description = nullptr;
    if (address_port_parse(target, &destination.address, &destination.port) == 0) {
        description = describe_address(source, destination);
    } else if (plan) {
        description = create_description(source, plan);
        FOR_EACH_IN(route, &plan->routes[0], plan->route_count)
            explain_add_frontend(description, source, route);
    } else if (refusal) {
        error_set(error, "Service %s is not served: %s", key, refusal);
        return nullptr;
    }
    if (description)
        return description;
    AUTO_FREE char *suggestions = suggest_services(source, key);
    error_set(error,
              "\"%s\" is not the NAMESPACE/NAME or ADDRESS:PORT of a Service served here; some "
              "that are: %s",
              target, string_or_default(suggestions, "none"));
    return is_valid_service_key(key) ? look_up_headless_service(source, api, lookup, key, error)
                                     : nullptr;
}

json_object *describe_service(const struct agent_status *agent, struct api *api,
                              struct headless_lookup *lookup, const char *target,
                              struct error *error) {
    struct explain_source source = {.cluster = agent->cluster,
                                    .shifts = agent->shifts,
                                    .router = agent->router,
                                    .enabled_families = agent->dataplane->enabled,
                                    .agent = agent};
    return explain_target(&source, api, lookup, target, error);
}
