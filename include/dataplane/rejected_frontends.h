/* The frontends that the kernel rejects. They stay out of the table, so that all others can sync.
 */
#pragma once

#include "dataplane/table_diff.h"

struct rejected_frontends {
    frontend_vector frontends; /* sorted */
    uint64_t total_count;
};

/* After the kernel has rejected a full sync of `table`: finds the frontends at fault by bisection,
 * and appends them to `found`. */
void rejected_frontends_search(struct rejected_frontends *rejected, struct mnl_socket *socket,
                               const struct table *table, frontend_vector *found);
/* Returns a copy of `update` without conflicts, refusals and the routes of rejected frontends. A
 * frontend whose Service has changed gets a trial by itself, and is accepted if it passes. */
struct plan_update rejected_frontends_filter(struct rejected_frontends *rejected,
                                             struct mnl_socket *socket,
                                             const struct plan_update *update);
