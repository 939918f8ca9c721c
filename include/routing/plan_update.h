/* What routing hands to the later stages of a sync. */
#pragma once

#include "routing/service_plan.h"

struct route_update {
    const struct route *route;
    bool has_service_changed; /* false if only shifts, health or this node have */
};

/* `loser` is the latest other Service to have the frontend that `winner` serves. */
struct route_conflict {
    const struct route *winner, *loser;
};

struct service_refusal {
    const struct service *service;
    const char *reason;
    bool keeps_previous_plan;
};

/* Its pointers are valid until the next update. It names each frontend at most once. */
struct plan_update {
    VECTOR(struct route_update) routes; /* new or changed; those of one port are adjacent */
    frontend_vector removed;
    /* New weights affect all plans, without being listed in `routes`. They come from new shifts,
     * from a step of a ramp, or from the nodes that zone-aware routing counts. */
    bool has_new_weights, has_new_shifts;
    enum transitions transitions;

    VECTOR(struct route_conflict) conflicts;
    VECTOR(struct service_refusal) refusals; /* of Services that were not refused before */
};

static inline void plan_update_release(struct plan_update *update) {
    RELEASE(update->routes);
    RELEASE(update->removed);
    RELEASE(update->conflicts);
    RELEASE(update->refusals);
}
