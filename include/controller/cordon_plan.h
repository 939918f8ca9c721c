/* Which shifts may cordon their nodes. */
#pragma once

#include "base/document.h"
#include "routing/shifts.h"

/* Full shifts, then partial ones, each in order of precedence. */
typedef VECTOR(const struct shift *) cordon_plan;

/* Accepts each active shift with `cordon`, unless it and those before it would leave no schedulable
 * node. The result does not depend on the controller's own cordons, so it is stable. */
cordon_plan cordon_plan_build(const struct cluster *cluster, const shift_set *active_shifts);
bool cordon_plan_contains(const cordon_plan *plan, const struct shift *shift);
/* The first shift of `plan` that cordons `node` in that `mode`, or NULL. */
const struct shift *cordon_plan_find_shift(const cordon_plan *plan, const struct node *node,
                                           enum cordon_mode mode);
void cordon_plan_release(cordon_plan *plan);

/* Makes the merge patch `patch` of a Node set CORDON_ANNOTATION, or remove it if `shift_name` is
 * NULL. */
void set_cordon_annotation(json_object *patch, const char *shift_name);
