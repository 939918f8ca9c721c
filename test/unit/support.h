#pragma once

#include "decode/feed.h"
#include "routing/router.h"

#include <setjmp.h>

#include <cmocka.h>

/* A seeded generator, so that a failure can be repeated. */
void random_seed(unsigned seed);
unsigned random_under(unsigned limit);

/* Feeds one object, written in YAML. */
PRINTF_LIKE(3) int put_yaml(struct cluster *cluster, enum kind kind, const char *format, ...);

/* The stages of an agent up to the plans, for the node "self". It must not move. */
struct pipeline {
    struct cluster *cluster;
    struct health health;
    usec now; /* on the wall clock */
    shift_set shifts;
    struct routing_inputs inputs;
    struct router router;
};

void pipeline_init(struct pipeline *pipeline);
void pipeline_release(struct pipeline *pipeline);
/* Plans the pending changes at `now`. */
struct plan_update pipeline_compute_plans(struct pipeline *pipeline);
/* Makes one random change to a small cluster whose Services often conflict. */
void pipeline_change_at_random(struct pipeline *pipeline);
/* Everything about a route that later stages read. */
char *describe_route(const struct route *route);
/* One line for each active route, sorted. */
char *describe_routes(const struct router *router);
