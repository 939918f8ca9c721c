#include "dataplane/trial.h"

#include "base/intern.h"

bool is_permanent_error(int result) {
    return result < 0 && result != -ENOMEM && result != -ENOBUFS && result != -EPERM &&
           result != -EAGAIN && result != -EMSGSIZE;
}

int trial_check_frontends(struct mnl_socket *socket, const struct table *table,
                          const struct installed_frontend *const *frontends, size_t count,
                          struct error *error) {
    struct batch batch = batch_new(table->family);
    batch.table = TABLE_NAME "-trial";
    table_encode_subset(table, frontends, count, &batch);
    return batch_check(socket, &batch, error);
}

int trial_check_route(struct mnl_socket *socket, const struct route *route, struct error *error) {
    AUTO(table_release) struct table table;
    table_init(&table, route_get_port(route)->family);
    /* These settings call for every kind of base rule. */
    struct rule_settings settings = {.masquerade_mark = 1, .pod_interface = "pod"};
    PUSH(settings.node_port_ranges, (struct cidr){.address = address_make_any(table.family)});
    table_configure(&table, &settings);

    AUTO(plan_update_release) struct plan_update update = {};
    PUSH(update.routes, (struct route_update){.route = route});
    struct table_delta delta = table_diff(&table, &update);
    table_delta_release(&delta);
    const struct installed_frontend *installed = table_find(&table, &route->frontend);
    return trial_check_frontends(socket, &table, &installed, 1, error);
}

/* A Service whose NodePort needs every kind of shared chain but the source check. */
static const struct service *add_trial_service(struct cluster *cluster, enum family family) {
    static const char *const zones[] = {"a", "b"};
    struct port port = {
        .name = intern_string(""), .number = 1, .node_port = 1, .protocol = IPPROTO_TCP};
    struct service_spec *spec = NEW(struct service_spec);
    *spec = (struct service_spec){.affinity_seconds = 1, .external_local = true};
    PUSH(spec->ports, port);
    PUSH(spec->cluster_ips, cidr_make_loopback(family).address);
    cluster_put_service(cluster, "trial/trial", spec);

    struct slice slice = {.family = family};
    intern_string(port.name);
    PUSH(slice.ports, port);
    for (size_t index = 0; index < COUNT_OF(zones); index++) {
        struct endpoint_attribute_values values = {.zone = zones[index], .flags = READY};
        struct endpoint endpoint = {.address = address_make_any(family),
                                    .attributes = attributes_acquire(cluster, &values)};
        endpoint.address.bytes[sizeof(endpoint.address.bytes) - 1] = (uint8_t)(1 + index);
        PUSH(slice.endpoints, endpoint);
    }
    cluster_put_slice(cluster, "trial/trial", "trial/trial", &slice);
    return cluster_find(cluster, KIND_SERVICE, "trial/trial");
}

int trial_check_features(struct mnl_socket *socket, enum family family, struct error *error) {
    struct cluster *cluster = cluster_new(nullptr);
    struct planner planner = {};
    struct routing_inputs inputs = {
        .cluster = cluster, .health = &(struct health){}, .shifts = &(shift_set){}};
    struct service_plan *plan =
        service_plan_new(&planner, &inputs, add_trial_service(cluster, family));
    int result = trial_check_route(socket, &plan->routes[plan->route_count - 1], error);
    service_plan_free(plan);
    planner_release(&planner);
    cluster_free(cluster);
    return result;
}
