#include "health/route_check.h"

constexpr usec MIN_COOLDOWN = 200 * MILLISECOND;
/* The cooldown as a multiple of the CPU time of a check, which visits every endpoint. */
constexpr int COOLDOWN_FACTOR = 100;
constexpr usec MISSING_ROUTE_PERIOD = SECOND;

/* A route that never existed is no evidence: forwarded packets may use other routing tables. */
static void check_endpoint(struct route_check *check, const struct monitored_nodes *nodes,
                           const struct endpoint *endpoint, usec now) {
    const struct node *node = endpoint->attributes->node;
    struct monitored_node *monitored = monitored_nodes_match(nodes, node);
    enum family family = address_get_family(&endpoint->address);
    if (!monitored || monitored->route_check_serials[family] == check->serial ||
        addresses_contain(&node->info.addresses, &endpoint->address))
        return;
    monitored->route_check_serials[family] = check->serial;
    if (kernel_routes_contain(&check->routes, &endpoint->address)) {
        monitored->had_route[family] = true;
    } else if (monitored->had_route[family]) {
        monitored_node_record_evidence(nodes, monitored, EVIDENCE_MISSING_ROUTE, now);
        check->has_missing_route = true;
    }
}

/* Checks one ready endpoint of each node and family. */
void route_check_run_tick(struct route_check *check, const struct monitored_nodes *nodes,
                          usec now) {
    check->has_route_change |= kernel_routes_take_change(&check->routes);
    usec elapsed = now - check->check_time;
    bool is_due = check->has_route_change || check->nodes_version != nodes->nodes_version ||
                  (check->has_missing_route && elapsed >= MISSING_ROUTE_PERIOD);
    if (!is_due || elapsed < MIN_COOLDOWN || elapsed < check->cooldown)
        return;
    usec start_cpu_time = get_cpu_time();
    check->has_route_change = check->has_missing_route = false;
    check->nodes_version = nodes->nodes_version;
    check->check_time = now;
    check->serial++;
    FOR_EACH_OBJECT(slice, slice, nodes->cluster, KIND_SLICE)
        FOR_EACH(endpoint, slice->endpoints)
            if (endpoint->attributes->flags & READY)
                check_endpoint(check, nodes, endpoint, now);
    check->cooldown = (get_cpu_time() - start_cpu_time) * COOLDOWN_FACTOR;
}
