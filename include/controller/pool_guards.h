/* The conditions under which a drain must not start, or must return the traffic. */
#pragma once

#include "controller/pool_model.h"
#include "pool/blocker.h"

/* `active` is the drain whose turn it is, or NULL. Requires that the selector is evaluated. */
void pool_guards_check(const struct pool_model *model, const struct pool_drain *drain,
                       const struct pool_drain *active, struct blocker *blocker);
