/* Gives up the controller's cordon of a node that someone has drained, so that it stays cordoned
 * after the shift.
 *
 * `kubectl drain` writes nothing to a cordoned Node, so the evidence is in the Pods: one was
 * evicted, and none remains that a drain would evict. Neither suffices alone, because an autoscaler
 * evicts single Pods, and a rollout or an outage empties a node. The handover removes the
 * annotation from the Node, so it survives a change of leader. */
#pragma once

#include "controller/eviction_watch.h"
#include "kube/event_poster.h"
#include "kube/work_queue.h"
#include "routing/shifts.h"

/* It must not move while it is open. */
struct cordon_handover {
    struct event_poster *poster;
    struct eviction_watch watch;
    struct work_queue queue; /* names of nodes with an eviction */
    struct work_item *item;  /* the one that is being checked, or NULL */
    bool needs_recheck;      /* its node has had another eviction meanwhile */
    struct api_request list_request, patch_request;
    struct timer timer;
};

/* Uses the API client and the cluster of `poster`. */
void cordon_handover_open(struct cordon_handover *handover, struct event_poster *poster);
/* Watches Pods only while one of `active_shifts` cordons with CORDON_UNSCHEDULABLE. */
void cordon_handover_update(struct cordon_handover *handover, const shift_set *active_shifts);
void cordon_handover_close(struct cordon_handover *handover);
