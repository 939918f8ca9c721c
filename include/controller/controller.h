/* The optional controller. While it holds the Lease, it collects its inputs into a model, scans
 * that for objects that need a write, and dispatches the writes. It never blocks the event loop. */
#pragma once

#include "controller/agent_poller.h"
#include "controller/agent_survey.h"
#include "controller/arc_poller.h"
#include "controller/lease.h"
#include "controller/pool_monitor.h"
#include "controller/selector_watches.h"
#include "controller/shift_events.h"
#include "controller/worker.h"
#include "kube/reflector.h"
#include "marking/slice_marker.h"
#include "outage/outage_monitor.h"

struct controller_options {
    char *kubeconfig, *master, *namespace;
    int64_t health_port, probe_port;
    bool publishes_outages;
    char *slice_scope_name;
    enum slice_scope slice_scope;
    int64_t slice_rate; /* marks a second */
    usec keep_expired, pool_lease;
    char *arc_resource, *arc_endpoint;
    usec arc_period;
};

enum controller_state {
    CONTROLLER_STANDBY,  /* lacks the Lease, or the first list of Nodes or ZoneShifts */
    CONTROLLER_LEADING,  /* polls and writes */
    CONTROLLER_STOPPING, /* releases the Lease */
};

struct controller {
    const struct controller_options *options;
    enum controller_state state;
    struct api api;
    struct lease lease;

    struct cluster *cluster;
    struct reflector reflectors[KIND_COUNT]; /* started only for the kinds that are read */
    struct selector_watches selector_watches;
    struct agent_poller agent_poller;
    struct arc_poller *arc_poller; /* NULL without `options->arc_resource` */
    bool arc_report_is_new;
    struct outage_monitor *outage_monitor; /* or NULL */
    struct shift_events *shift_events;     /* NULL unless it leads */
    struct pool_monitor *pool_monitor;     /* likewise */
    struct slice_marker *slice_marker;     /* likewise */
    struct agent_survey *agent_survey;     /* likewise */

    struct worker *workers; /* one for each row of `reconcilers` */
    struct timer scan_timer, dispatch_timer;
};

/* Starts the controller on the event loop. `arc_endpoint` is NULL unless it is to follow ARC. Both
 * it and `options` must outlive the controller. */
int controller_open(struct controller *controller, const struct controller_options *options,
                    const struct arc_endpoint *arc_endpoint, struct error *error);
/* For its counts; the Services that it names may have been deleted. */
const struct marking_report *controller_get_marking(const struct controller *controller);
/* Cancels all writes, releases the Lease, and then calls `stopped`. Further calls have no effect.
 */
void controller_stop(struct controller *controller, struct callback stopped);
/* Requires that `stopped` was called. */
void controller_close(struct controller *controller);
