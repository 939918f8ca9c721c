#include "server/health_checks.h"

#include "server/reply.h"

/* For addresses that come and go, and for ports that were taken. */
constexpr usec REBIND_PERIOD = SECOND;

struct bound_address {
    struct address address;
    struct listener listener;
    bool is_needed;
    struct log_filter bind_failure;
    struct bound_address *prev, *next;
};

struct health_check {
    uint16_t port;
    char *service;
    bool families[FAMILY_COUNT]; /* neither once no Service has the port */
    struct bound_address *addresses;
    UT_hash_handle hh;
};

static struct health_check *find_check(const struct health_checks *checks, uint16_t port) {
    struct health_check *check;
    HASH_FIND(hh, checks->checks, &port, sizeof(port), check);
    return check;
}

static void handle_request(void *context, const struct http_request *request,
                           struct http_reply *reply) {
    const struct health_checks *checks = context;
    const struct health_check *check = find_check(checks, request->local_port);
    struct agent_status status = agent_get_status(checks->agent);
    const struct service_plan *plan =
        check ? router_find_plan(status.router,
                                 cluster_find(status.cluster, KIND_SERVICE, check->service))
              : nullptr;
    if (!plan)
        return;
    enum family family = address_get_family(&request->local_address);
    if (!check->families[family])
        family = family == IPV4 ? IPV6 : IPV4;
    uint32_t endpoints = service_plan_count_local_endpoints(plan, family);

    AUTO_FREE char *namespace = copy_string(check->service);
    char *name = strchr(namespace, '/');
    *name++ = '\0';
    AUTO_JSON json_object *body = check_allocation(json_object_new_object());
    document_set_string(body, "service.namespace", namespace);
    document_set_string(body, "service.name", name);
    document_set_number(body, "localEndpoints", endpoints);
    document_set_bool(body, "serviceProxyHealthy", status.is_keeping_up);
    reply_set_json(reply, get_health_status(endpoints && status.is_keeping_up), body);
    reply->header = "X-Load-Balancing-Endpoint-Weight";
    reply->header_value = endpoints;
}

static void mark_address_needed(struct health_check *check, const struct address *address) {
    struct bound_address *bound = check->addresses;
    while (bound && !address_equal(&bound->address, address))
        bound = bound->next;
    if (!bound) {
        bound = NEW(struct bound_address);
        bound->address = *address;
        DL_APPEND(check->addresses, bound);
    }
    bound->is_needed = true;
}

static void bind_addresses(struct health_checks *checks, struct health_check *check,
                           const address_vector *addresses) {
    /* In iptables mode a wildcard listener answers in both families, whichever the Service has. */
    bool dual_stack = follows_iptables_mode(agent_get_status(checks->agent).config) &&
                      (check->families[IPV4] || check->families[IPV6]);
    FOR_EACH(address, *addresses)
        if (check->families[address_get_family(address)] || (dual_stack && address_is_any(address)))
            mark_address_needed(check, address);
    struct bound_address *bound, *next;
    DL_FOREACH_SAFE(check->addresses, bound, next) {
        struct error error;
        if (!bound->is_needed) {
            listener_close(&bound->listener);
            DL_DELETE(check->addresses, bound);
            free(bound);
            continue;
        }
        bound->is_needed = false;
        if (listener_is_open(&bound->listener) ||
            listener_open(&bound->listener, &checks->http, &bound->address, check->port, true,
                          &error) == 0)
            continue;
        log_once(&bound->bind_failure, LOG_ERR, "the health check of Service %s: %s; trying again",
                 check->service, error.message);
    }
}

static void list_addresses(const struct dataplane *dataplane, address_vector *addresses) {
    address_vector host = {};
    host_get_addresses(&host);
    FOR_EACH_FAMILY(family) {
        const struct table *table = &dataplane->tables[family];
        const cidr_vector *ranges = &table->settings.node_port_ranges;
        if (!dataplane->enabled[family])
            continue;
        if (ranges->count && ranges->items[0].prefix == 0) {
            PUSH(*addresses, address_make_any(family));
            continue;
        }
        FOR_EACH(address, host)
            if (node_port_scope_contains(table_get_node_port_scope(table, &host), address))
                PUSH(*addresses, *address);
    }
    RELEASE(host);
}

static void update_listeners(void *context) {
    struct health_checks *checks = context;
    address_vector addresses = {};
    if (checks->checks)
        list_addresses(agent_get_status(checks->agent).dataplane, &addresses);
    FOR_EACH_HASHED(check, checks->checks) {
        bind_addresses(checks, check, &addresses);
        if (!check->families[IPV4] && !check->families[IPV6]) {
            UNHASH(checks->checks, check);
            free(check->service);
            free(check);
        }
    }
    RELEASE(addresses);
    if (checks->checks)
        timer_start_after(&checks->timer, REBIND_PERIOD);
}

static void clear_families(struct health_checks *checks) {
    FOR_EACH_HASHED(check, checks->checks)
        memset(check->families, 0, sizeof(check->families));
}

void health_checks_update(struct health_checks *checks, const struct cluster_changes *changes) {
    const struct cluster *cluster = agent_get_status(checks->agent).cluster;
    if (!changes->object_counts[KIND_SERVICE] && !changes->self_changed)
        return;
    clear_families(checks);
    FOR_EACH_OBJECT(service, service, cluster, KIND_SERVICE) {
        uint16_t port = service->spec ? service->spec->health_check_port : 0;
        if (!port)
            continue;
        struct health_check *check = find_check(checks, port);
        if (!check) {
            check = NEW(struct health_check);
            check->port = port;
            HASH_ADD(hh, checks->checks, port, sizeof(port), check);
        }
        replace_string(&check->service, copy_string(service->object.key));
        FOR_EACH(address, service->spec->cluster_ips)
            check->families[address_get_family(address)] = true;
    }
    update_listeners(checks);
}

void health_checks_open(struct health_checks *checks, const struct agent *agent) {
    *checks = (struct health_checks){.agent = agent,
                                     .http = {.handle = handle_request, .context = checks}};
    timer_open(&checks->timer, update_listeners, checks);
}

void health_checks_close(struct health_checks *checks) {
    clear_families(checks);
    update_listeners(checks);
    http_server_close(&checks->http);
    timer_close(&checks->timer);
}
