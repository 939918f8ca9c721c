/* The table of reconcilers. */
#pragma once

#include "controller/reconciler.h"

extern const struct reconciler arc_mirror_reconciler, cordon_reconciler, node_selector_reconciler,
    shift_state_reconciler, shift_confirmation_reconciler, outage_reconciler, slice_mark_reconciler,
    slice_release_reconciler, pool_drain_reconciler, pool_cordon_reconciler,
    pool_eviction_reconciler;

extern const struct reconciler *const reconcilers[];
extern const size_t reconciler_count;
