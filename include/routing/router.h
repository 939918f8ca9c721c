/* Holds the desired state, which is a plan for each Service, and keeps it current. It plans only
 * the Services that a change can affect. */
#pragma once

#include "routing/limits.h"
#include "routing/plan_update.h"
#include "routing/route_table.h"

enum planning_work : uint8_t {
    WORK_NONE,
    WORK_LIST_ROUTES, /* its plan is current, but not yet part of the update */
    WORK_PLAN_PORTS,
    WORK_PLAN_SERVICE,
};

struct service_entry {
    struct service_plan *plan; /* NULL without a spec, or if it has always been refused */
    char *refusal;             /* why it is beyond a limit, or NULL */
    uint32_t size;             /* of that plan, as in limits.h */
    enum planning_work work;   /* WORK_NONE between updates */
    bool has_changed;          /* false between updates */
    bool has_fixed_weights;    /* it is in `fixed_service_ids` */
};

/* The inputs that every port plan depends on. */
struct routing_versions {
    uint64_t shifts, strengths, shifted_nodes, health;
    struct address node_ips[FAMILY_COUNT];
    bool is_self_known;
};

/* All zero is valid. It must not move after its first update. */
struct router {
    struct planner planner;
    struct route_table routes;
    VECTOR(struct service_entry) services; /* by service id */
    VECTOR(uint32_t) fixed_service_ids;    /* may include some that no longer have fixed weights */
    VECTOR(const struct service *) refused_services;
    uint64_t ejection_version;
    string_vector ejection_service_keys; /* the Services that had ejections at that version */
    struct size_budget budget;
    struct routing_versions versions;
    bool has_plans;
};

/* Totals over the Service ports of one family. */
struct routing_stats {
    int64_t ports, endpoints_in_use, endpoints_excluded;
    int64_t fallback_ports, skipped_ports;
    int64_t internal_without_local, external_without_local;
};

/* `changes` must be all since the last call. The first call plans every Service. */
struct plan_update router_compute_plans(struct router *router, const struct routing_inputs *inputs,
                                        const struct cluster_changes *changes);
/* Whether shifts, health, ejections or anything that every port depends on has changed. */
bool router_has_urgent_change(const struct router *router, const struct routing_inputs *inputs,
                              const struct cluster_changes *changes);
/* NULL if the Service is not served. */
const struct service_plan *router_find_plan(const struct router *router,
                                            const struct service *service);
/* Why the Service's present version is refused, or NULL. */
const char *router_find_refusal(const struct router *router, const struct service *service);
/* Adds to `stats`. */
void router_add_stats(const struct router *router, enum family family, struct routing_stats *stats);
/* The totals of both families. */
struct routing_stats router_get_stats(const struct router *router);
/* All other references to its plans must have been released. */
void router_release(struct router *router);
