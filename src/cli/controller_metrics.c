#include "cli/controller_metrics.h"

#include "controller/conditions.h"
#include "controller/reconcilers.h"

#define PREFIX "zoneproxy_controller_"
#define BY_RECONCILER(worker) LABELS("reconciler", (worker)->reconciler->name)

static void write_workers(const struct controller *controller, struct exposition *out) {
    expose_metric(out, PREFIX "writes_total", "counter", "Successful writes to the API server.");
    FOR_EACH_IN(worker, controller->workers, reconciler_count)
        expose_sample(out, (double)worker->write_count, BY_RECONCILER(worker));
    expose_metric(out, PREFIX "write_failures_total", "counter",
                  "Failed writes, other than conflicts.");
    FOR_EACH_IN(worker, controller->workers, reconciler_count)
        expose_sample(out, (double)worker->failure_count, BY_RECONCILER(worker));
    expose_metric(out, PREFIX "queue_length", "gauge", "Objects whose write has not finished.");
    FOR_EACH_IN(worker, controller->workers, reconciler_count)
        expose_sample(out, HASH_COUNT(worker->queue.items), BY_RECONCILER(worker));
}

static void write_arc_polls(const struct arc_poller *poller, struct exposition *out) {
    expose_metric(out, PREFIX "arc_polls_total", "counter", "Polls of AWS ARC.");
    if (poller)
        expose_sample(out, (double)poller->poll_count, nullptr);
    expose_metric(out, PREFIX "arc_poll_failures_total", "counter", "Failed polls of AWS ARC.");
    if (poller)
        expose_sample(out, (double)poller->failure_count, nullptr);
}

static const char *get_label_value(json_object *entry, const char *field) {
    return string_or_default(document_get_string(entry, field), "");
}

static void write_shifts(const struct cluster *cluster, struct exposition *out) {
    expose_metric(out, PREFIX "shift_condition", "gauge", "1 for each condition of each shift.");
    FOR_EACH_OBJECT(shift, shift, cluster, KIND_SHIFT)
        FOR_EACH_ITEM(entry, document_get(shift->status, "conditions"))
            expose_sample(out, 1,
                          LABELS("shift", shift->object.key, "condition",
                                 get_label_value(entry, "type"), "status",
                                 get_label_value(entry, "status"), "reason",
                                 get_label_value(entry, "reason")));
    expose_metric(out, PREFIX "shift_remaining_connections", "gauge",
                  "Established connections to the target of a shift.");
    FOR_EACH_OBJECT(shift, shift, cluster, KIND_SHIFT) {
        json_object *count = document_get(shift->status, "remainingConnections");
        if (count)
            expose_sample(out, json_object_get_double(count), LABELS("shift", shift->object.key));
    }
}

static void write_marking(const struct marking_report *marking, struct exposition *out) {
    struct shift_coverage total = {};
    FOR_EACH(coverage, marking->coverages) {
        total.marked_slices += coverage->marked_slices;
        total.pending_slices += coverage->pending_slices;
        total.blocked_slices += coverage->blocked_slices;
    }
    expose_metric(out, PREFIX "slice_marking", "gauge",
                  "1 for the state of the marking of slices.");
    expose_sample(out, 1, LABELS("state", marking_state_to_string(marking->state)));
    expose_metric(out, PREFIX "slices", "gauge",
                  "EndpointSlices that active shifts select, once for each shift.");
    expose_sample(out, total.marked_slices, LABELS("state", "marked"));
    expose_sample(out, total.pending_slices, LABELS("state", "pending"));
    expose_sample(out, total.blocked_slices, LABELS("state", "blocked"));
    expose_unlabelled_metric(out, PREFIX "annotated_slices", "gauge",
                             "EndpointSlices with the annotations of any shift.",
                             marking->annotated_slices);
}

static void write_pool_drains(const struct pool_monitor *monitor, struct exposition *out) {
    expose_metric(out, PREFIX "pool_drain_phase", "gauge",
                  "1 for the phase of each NodePoolDrain.");
    FOR_EACH_ENTRY(pool_drain, drain, &monitor->drains)
        expose_sample(out, 1,
                      LABELS("drain", drain->object.key, "phase",
                             pool_phase_names[drain->status.phase], "blocker",
                             string_or_default(drain->status.blocker_reason, "")));
}

void controller_metrics_write(const struct controller *controller, struct exposition *out) {
    bool is_leader = controller->state == CONTROLLER_LEADING;
    expose_unlabelled_metric(out, PREFIX "leader", "gauge", "1 while this replica acts.",
                             is_leader);
    write_workers(controller, out);
    write_arc_polls(controller->arc_poller, out);
    if (is_leader) {
        write_shifts(controller->cluster, out);
        write_pool_drains(controller->pool_monitor, out);
        write_marking(controller_get_marking(controller), out);
    }
}
