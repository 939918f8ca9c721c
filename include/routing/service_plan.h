/* The plan for one Service: a port plan for each port and family, and a route for each frontend. It
 * does not refer to the Service's spec or slices, so it stays valid when they are replaced. */
#pragma once

#include "cluster/frontend.h"
#include "routing/port_plan.h"

/* When one Service gives a frontend several roles, the first of these applies. */
enum role : uint8_t { ROLE_CLUSTER_IP, ROLE_BALANCER_IP, ROLE_EXTERNAL_IP, ROLE_NODE_PORT };

struct route {
    struct frontend frontend;
    uint32_t port_index : 23; /* in the Service plan's `ports` */
    enum role role : 8;
    bool is_active : 1; /* it has won the frontend, and `hh` is in use */
    struct service_plan *service;
    struct route *prev, *next; /* the candidates for this frontend; NULL outside the table */
    UT_hash_handle hh;
};

struct service_port {
    const char *name; /* interned */
    struct port_plan *plan;
    uint8_t usages;   /* a bit for each enum port_usage that the profile's port_counts include */
    bool has_changed; /* since its routes were last part of a plan update */
    uint8_t family;
};

struct service_plan {
    const struct service *service; /* only its key and id are read */
    int64_t created;
    cidr_vector *sources;       /* for each family, or NULL if all clients are admitted */
    struct service_port *ports; /* by family, then in the order of the spec */
    uint32_t port_count, route_count;
    uint32_t affinity_seconds;
    uint32_t local_address_counts[FAMILY_COUNT]; /* of ready endpoints; only with a health check */
    bool internal_local, external_local;
    struct route routes[]; /* in the order of `ports` */
};

/* What the port at `port_index` of the Service's plan is made from. */
struct port_query service_get_port_query(const struct service *service, size_t port_index);
struct service_plan *service_plan_new(struct planner *planner, const struct routing_inputs *inputs,
                                      const struct service *service);
/* Makes the port plans again, from the spec that `plan` was made from. */
void service_plan_update_ports(struct service_plan *plan, struct planner *planner,
                               const struct routing_inputs *inputs);
/* Adds the ports to their profiles' `port_counts`, according to the routes that are active now. */
void service_plan_count_usage(struct service_plan *plan);
void service_plan_free(struct service_plan *plan);

/* What a healthCheckNodePort reports: the number of distinct ready addresses on this node, or 0 if
 * a shift excludes all of them. */
uint32_t service_plan_count_local_endpoints(const struct service_plan *plan, enum family family);
/* Whether a port that uses its Cluster set falls back, or skips a shift. */
bool service_plan_falls_back(const struct service_plan *plan);
bool service_plan_skips_shift(const struct service_plan *plan, enum shift_filter filter);

/* BOTH_SETS means the Cluster set for Pods and this host, and the Local set for other clients. */
enum backend_set route_get_sets(const struct route *route);
bool route_needs_masquerade(const struct route *route);
/* Whether `spec`, which may be newer than the route, has its address in its role. */
bool route_address_is_in_spec(const struct route *route, const struct service_spec *spec);
/* The only clients admitted, or NULL for all. */
const cidr_vector *route_get_sources(const struct route *route);

static inline const struct service_port *route_get_port(const struct route *route) {
    return &route->service->ports[route->port_index];
}

static inline const char *route_get_service_key(const struct route *route) {
    return route->service->service->object.key;
}
