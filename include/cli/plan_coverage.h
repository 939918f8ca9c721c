/* What a planned shift would do to EndpointSlices, under the settings that the controller has
 * published on its Lease. */
#pragma once

#include "cli/shift.h"
#include "marking/mark_table.h"

/* All zero covers nothing. */
struct plan_coverage {
    struct mark_table table;
    uint32_t shift_rank;
};

/* Also adds "slices" and "uncoveredServices" to `plan`, unless `shift` is not among `after`. */
void plan_coverage_compute(struct plan_coverage *coverage, struct shift_session *session,
                           const struct shift *shift, const shift_set *after, json_object *plan);
/* Whether every ready endpoint of `service` that the shift covers would be marked. */
bool plan_coverage_marks_service(const struct plan_coverage *coverage,
                                 const struct service *service);
void plan_coverage_release(struct plan_coverage *coverage);
void plan_coverage_print(json_object *plan);
