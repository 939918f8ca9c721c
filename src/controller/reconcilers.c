#include "controller/reconcilers.h"

const struct reconciler *const reconcilers[] = {
    &arc_mirror_reconciler,         /* creates, updates and deletes the ZoneShifts of AWS ARC */
    &node_selector_reconciler,      /* spec.nodes, under a CRD without status.nodes */
    &shift_state_reconciler,        /* state and conditions, and the deletion of expired shifts */
    &shift_confirmation_reconciler, /* the counts in the status */
    &cordon_reconciler,             /* spec.unschedulable or the taint of shifted Nodes */
    &outage_reconciler,             /* creates, renews and deletes the ZoneShift of an outage */
    &slice_mark_reconciler,    /* annotates EndpointSlices, so that the policy marks endpoints */
    &slice_release_reconciler, /* ends marks, and renews their expiry */
    &pool_drain_reconciler,    /* the status and the ZoneShifts of NodePoolDrains */
    &pool_cordon_reconciler,   /* their cordons */
    &pool_eviction_reconciler, /* their evictions and surges */
};

const size_t reconciler_count = COUNT_OF(reconcilers);
