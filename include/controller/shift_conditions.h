/* Decides the conditions of a ZoneShift. */
#pragma once

#include "controller/confirmations.h"

/* What the conditions of an active shift follow from. */
struct shift_progress {
    const struct shift *shift;
    const struct shift_coverage *coverage;
    const struct confirmations *confirmations;
};

/* Each appends all conditions to `status`. */
void append_active_conditions(json_object *status, const struct controller_model *model,
                              const struct shift_progress *progress);
void append_inactive_conditions(json_object *status, const struct controller_model *model,
                                const struct shift *shift);
