/* The transitions that interrupt a drain: pauses, timeouts, an expired lease and the rollback. */
#pragma once

#include "controller/pool_progress.h"

/* Computes `step->next` and `step->plan`. `active` is the drain whose turn it is, or NULL. */
void pool_phases_advance(struct pool_step *step, const struct pool_drain *active);
