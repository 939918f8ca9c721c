/* Asks `routing` whether the active shifts exclude an endpoint from every port of its slice. */
#pragma once

#include "marking/mark_plan.h"
#include "routing/port_plan.h"

struct planned_port {
    struct port_query query;
    struct port_plan *plan;
};

/* For one Service. The caller sets `inputs`, and zeroes the rest. It must not move. */
struct shifted_endpoints {
    const struct mark_inputs *inputs;
    struct planner planner;
    VECTOR(struct planned_port) ports;
};

struct endpoint_exclusion {
    enum mark_outcome outcome; /* OUTCOME_MARKED if it is excluded; otherwise why it is not */
    const struct shift *shift; /* the one that excludes it from the first port */
    bool is_by_zone; /* its own `zone` field explains the exclusion; otherwise its node does */
};

/* Requires that an active shift or the outage covers `endpoint`. */
struct endpoint_exclusion shifted_endpoints_get_exclusion(struct shifted_endpoints *shifted,
                                                          const struct slice *slice,
                                                          const struct endpoint *endpoint);
void shifted_endpoints_release(struct shifted_endpoints *shifted);
