#include "support.h"

static unsigned short random_state[3];

void random_seed(unsigned seed) {
    random_state[0] = 0x330e;
    random_state[1] = (unsigned short)seed;
    random_state[2] = (unsigned short)(seed >> 16);
}

unsigned random_under(unsigned limit) {
    return (unsigned)nrand48(random_state) % limit;
}

struct target {
    struct cluster *cluster;
    enum kind kind;
};

static int put_document(void *context, json_object *value, size_t line, struct error *error) {
    const struct target *target = context;
    const void *object = message_from_json(arena_reset(), kinds[target->kind].type, value, error);
    if (!object)
        return -EINVAL;
    AUTO_FREE char *key = message_build_key(target->kind, object);
    return feed_put(target->cluster, target->kind, key, object, error);
}

int put_yaml(struct cluster *cluster, enum kind kind, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    AUTO_FREE char *text = vformat_string(format, arguments);
    va_end(arguments);
    struct error error;
    return documents_parse(
        &(byte_vector){.items = text, .count = strlen(text), .capacity = strlen(text)},
        put_document, &(struct target){.cluster = cluster, .kind = kind}, &error);
}

constexpr int SERVICE_COUNT = 6;
#define PICK(...)                                                                                  \
    ((const char *[]){__VA_ARGS__})[random_under(COUNT_OF(((const char *[]){__VA_ARGS__})))]
#define ANY_NODE PICK("self", "n1", "n2", "n3")
#define ANY_ZONE PICK("a", "b", "c")

static void put_random_service(struct cluster *cluster, unsigned index) {
    assert_int_equal(
        0, put_yaml(cluster, KIND_SERVICE,
                    "{metadata: {name: s%u, creationTimestamp: '2030-01-0%uT00:00:00Z', "
                    "annotations: {%s}}, spec: {"
                    "clusterIPs: [10.96.0.%u%s], externalIPs: [%s], type: LoadBalancer,"
                    "internalTrafficPolicy: %s, externalTrafficPolicy: %s, sessionAffinity: %s,"
                    "loadBalancerSourceRanges: [%s], ports: [{name: t, port: 80, nodePort: %s}%s]},"
                    "status: {loadBalancer: {ingress: [{ip: 100.64.0.%u}]}}}",
                    index, 1 + random_under(3),
                    PICK("", "", "", "", "zoneproxy.io/routing: zone-aware",
                         "zoneproxy.io/routing: zone-aware", "zoneproxy.io/shift: never",
                         "zoneproxy.io/shift: never, zoneproxy.io/routing: zone-aware"),
                    index + (random_under(8) ? 1 : 2), PICK("", ", 'fd00::1'", ", 'fd00::2'"),
                    PICK("", "", "100.64.0.1", "10.96.0.1"), PICK("Cluster", "Cluster", "Local"),
                    PICK("Cluster", "Local"), PICK("None", "None", "ClientIP"),
                    PICK("", "1.0.0.0/8", "1.2.0.0/16, 2.0.0.0/8"),
                    PICK("0", "30001", "30002", "30003"), PICK("", ", {port: 80, protocol: UDP}"),
                    1 + random_under(6)));
}

static void put_random_slice(struct cluster *cluster, unsigned index, unsigned sub_index) {
    AUTO(bytes_release) byte_vector endpoints = {};
    enum {
        NO_HINTS,
        HINTS_FOR_OWN_ZONE,
        HINTS_FOR_ANY_ZONE,
        HINTS_FOR_NODES
    } hints = random_under(2) ? NO_HINTS : random_under(4);
    bool is_large = !random_under(8);
    for (unsigned count = is_large ? 30 + random_under(20) : random_under(7); count; count--) {
        const char *zone = random_under(5) ? ANY_ZONE : "";
        const char *hinted_zone =
            hints == HINTS_FOR_OWN_ZONE ? string_or_default(zone, "a") : PICK("a", "b");
        AUTO_FREE char *zone_hint =
            hints == NO_HINTS ? copy_string("") : format_string("{name: %s}", hinted_zone);
        const char *node_hint = hints == HINTS_FOR_NODES ? PICK("{name: self}", "{name: n1}") : "";
        append_string(&endpoints,
                      "{addresses: ['%s%u'], nodeName: %s, zone: %s, conditions: {%s}, hints: "
                      "{forZones: [%s], forNodes: [%s]}},",
                      sub_index == 2 ? "fd01::" : "10.128.0.",
                      1 + random_under(is_large ? 100 : 12), random_under(8) ? ANY_NODE : "", zone,
                      PICK("", "", "", "ready: false", "ready: false, terminating: true",
                           "ready: false, serving: false"),
                      zone_hint, node_hint);
    }
    assert_int_equal(
        0,
        put_yaml(
            cluster, KIND_SLICE,
            "{metadata: {name: s%u-%u, labels: {kubernetes.io/service-name: s%u}}, addressType: %s,"
            "ports: [{name: t, port: %s}, {port: 53, protocol: UDP}], endpoints: [%s]}",
            index, sub_index, random_under(10) ? index : random_under(SERVICE_COUNT),
            sub_index == 2 ? "IPv6" : "IPv4", PICK("8080", "8080", "8081"),
            string_or_default(endpoints.items, "")));
}

static void put_random_shift(struct cluster *cluster, unsigned index) {
    bool is_zone_shift = random_under(3);
    assert_int_equal(
        0, put_yaml(cluster, KIND_SHIFT,
                    "{metadata: {name: z%u}, spec: {%s%s%s, type: %s, %s expiresAt: "
                    "'2030-01-01T00:00:00Z'}}",
                    index, is_zone_shift ? "zone: " : "nodes: [",
                    is_zone_shift ? ANY_ZONE : PICK("self", "n1", "n2", "n1, n2", "n2, n3, self"),
                    is_zone_shift ? "" : "]", PICK("Manual", "Autoshift", "Practice"),
                    PICK("", "drainSeconds: 0,", "minRemainingPercent: 0,",
                         "minRemainingPercent: 60,", "percent: 30,", "percent: 90,",
                         "maxSharePercent: 10,", "maxSharePercent: 0, minRemainingPercent: 0,")));
}

static void set_random_health(struct health *health) {
    const char *name = PICK("n1", "n2", "n3");
    health_set_node(health, name,
                    random_under(2) ? NODE_REACHABLE : NODE_UNREACHABLE + random_under(2), true);
}

void pipeline_change_at_random(struct pipeline *pipeline) {
    struct cluster *cluster = pipeline->cluster;
    unsigned index = random_under(SERVICE_COUNT), sub_index = random_under(3),
             choice = random_under(22);
    AUTO_FREE char *service = format_string("default/s%u", index);
    AUTO_FREE char *slice = format_string("%s-%u", service, sub_index);
    AUTO_FREE char *shift = format_string("z%u", sub_index);
    if (choice < 4)
        put_random_service(cluster, index);
    else if (choice < 5)
        cluster_remove(cluster, KIND_SERVICE, service);
    else if (choice < 13)
        put_random_slice(cluster, index, sub_index);
    else if (choice < 14)
        cluster_remove(cluster, KIND_SLICE, slice);
    else if (choice < 16)
        put_random_shift(cluster, sub_index);
    else if (choice < 19)
        cluster_remove(cluster, KIND_SHIFT, shift);
    else if (choice < 21)
        set_random_health(&pipeline->health);
    else
        put_yaml(cluster, KIND_NODE, "{metadata: {name: %s, labels: {" ZONE_LABEL ": %s}}}",
                 ANY_NODE, ANY_ZONE);
}

void pipeline_init(struct pipeline *pipeline) {
    *pipeline = (struct pipeline){.cluster = cluster_new("self")};
    pipeline->inputs = (struct routing_inputs){.cluster = pipeline->cluster,
                                               .health = &pipeline->health,
                                               .shifts = &pipeline->shifts,
                                               .self = pipeline->cluster->self};
}

void pipeline_release(struct pipeline *pipeline) {
    router_release(&pipeline->router);
    shifts_release(&pipeline->shifts);
    health_release(&pipeline->health);
    cluster_free(pipeline->cluster);
}

struct plan_update pipeline_compute_plans(struct pipeline *pipeline) {
    shifts_release(&pipeline->shifts);
    shifts_select_active(pipeline->cluster, (struct clock_reading){.wall = pipeline->now},
                         &(shift_set){}, &pipeline->shifts);
    struct cluster_changes changes = cluster_take_changes(pipeline->cluster);
    struct plan_update update =
        router_compute_plans(&pipeline->router, &pipeline->inputs, &changes);
    cluster_release_changes(pipeline->cluster, &changes);
    return update;
}

char *describe_route(const struct route *route) {
    const struct port_plan *plan = route_get_port(route)->plan;
    const struct bucket_set *buckets = plan->profile->bucket_set;
    const cidr_vector *sources = route_get_sources(route);
    AUTO_FREE char *frontend = frontend_to_string(&route->frontend);
    byte_vector line = {};
    append_string(&line, "%s %s role %d sets %d affinity %u sources %u", frontend,
                  route_get_service_key(route), route->role, route_get_sets(route),
                  route->service->affinity_seconds, sources ? sources->count : 0);
    for (size_t index = 0; index < buckets->count; index++) {
        const struct bucket *bucket = &buckets->buckets[index];
        append_string(&line, " %s:%u/%u", bucket->zone ? bucket->zone->name : "",
                      buckets->weights[index], bucket->size);
    }
    FOR_EACH_IN(backend, &plan->backends[0], plan->backend_count) {
        const struct backend_state *state = port_plan_get_state(plan, backend);
        append_string(&line, " %s=%d,%d,%d,%d,%x",
                      address_port_to_string(&backend->address, backend->port).text, state->sets,
                      state->priority, state->exclusion, state->flow_action,
                      port_plan_get_class(plan, backend)->flags);
    }
    return line.items;
}

char *describe_routes(const struct router *router) {
    AUTO(strings_release) string_vector lines = {};
    FOR_EACH_HASHED(route, router->routes.active)
        PUSH(lines, describe_route(route));
    strings_sort(&lines);
    return strings_join(&lines, "\n");
}
