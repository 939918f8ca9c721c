#include "controller/controller.h"

#include "controller/reconcilers.h"

#include <sys/param.h>

/* Shifts expire without any change to an object, so scans are also periodic. */
constexpr usec SCAN_PERIOD = SECOND;
/* Batches changes, because Nodes change continuously in a large cluster. */
constexpr usec SCAN_DELAY = 100 * MILLISECOND;
constexpr unsigned REQUIRED_KINDS = KIND_BIT(KIND_NODE) | KIND_BIT(KIND_SHIFT);
constexpr unsigned MARKED_KINDS = KIND_BIT(KIND_SERVICE) | KIND_BIT(KIND_SLICE);

static void schedule_scan(void *context) {
    struct controller *controller = context;
    timer_start_within(&controller->scan_timer, SCAN_DELAY);
}

static void on_arc_polled(void *context) {
    struct controller *controller = context;
    controller->arc_report_is_new = true;
    schedule_scan(controller);
}

/* The scan finds changes to the key that occurred while its write was in flight. */
static void on_write_finished(void *context) {
    struct controller *controller = context;
    timer_start_within(&controller->dispatch_timer, 0);
    schedule_scan(controller);
}

static bool have_kinds_synced(const struct controller *controller, unsigned kind_mask) {
    for (enum kind kind = 0; kind < KIND_COUNT; kind++)
        if ((kind_mask & KIND_BIT(kind)) && !controller->reflectors[kind].has_synced)
            return false;
    return true;
}

static void set_state(struct controller *controller, enum controller_state state) {
    assert(controller->state != CONTROLLER_STOPPING);
    if (state == controller->state)
        return;
    controller->state = state;
    if (state == CONTROLLER_LEADING) {
        if (controller->arc_poller)
            arc_poller_start(controller->arc_poller);
        controller->shift_events = shift_events_open(&controller->api, controller->cluster);
        controller->agent_survey = agent_survey_open(
            controller->cluster, (uint16_t)controller->options->health_port, &controller->lease);
        controller->pool_monitor =
            pool_monitor_open(&controller->api, controller->cluster,
                              controller->options->pool_lease, controller->cluster->changed);
        controller->slice_marker =
            slice_marker_open(&controller->api, controller->cluster,
                              controller->options->slice_scope, controller->cluster->changed);
        return;
    }
    FOR_EACH_IN(worker, controller->workers, reconciler_count)
        worker_cancel(worker);
    outage_monitor_free(TAKE(controller->outage_monitor));
    shift_events_free(TAKE(controller->shift_events));
    agent_survey_free(TAKE(controller->agent_survey));
    pool_monitor_free(TAKE(controller->pool_monitor));
    slice_marker_free(TAKE(controller->slice_marker));
    selector_watches_stop(&controller->selector_watches);
    agent_poller_set_expected(&controller->agent_poller, &(shift_set){});
    if (controller->arc_poller)
        arc_poller_stop(controller->arc_poller);
}

/* A standby looks for outages too, because the leader may be in the failed zone. It stops once one
 * is published, since only a monitor that is opened then adopts that ZoneShift. */
static void update_outage_monitor(struct controller *controller) {
    const struct controller_options *options = controller->options;
    if (!options->publishes_outages || !have_kinds_synced(controller, REQUIRED_KINDS))
        return;
    bool is_standby = controller->state == CONTROLLER_STANDBY;
    if (is_standby && outage_find_unexpired_shift(controller->cluster, get_wall_time())) {
        outage_monitor_free(TAKE(controller->outage_monitor));
    } else if (!controller->outage_monitor) {
        struct outage_settings settings = {.health_port = (uint16_t)options->health_port,
                                           .probe_port = (uint16_t)options->probe_port};
        controller->outage_monitor =
            outage_monitor_open(controller->cluster, settings, controller->cluster->changed);
    }
    lease_set_urgent(&controller->lease,
                     is_standby && controller->outage_monitor &&
                         outage_monitor_get_report(controller->outage_monitor)->state ==
                             OUTAGE_ACTIVE);
}

/* The Lease can expire without a callback, so this precedes every scan and every dispatch. */
static void update_state(struct controller *controller) {
    if (controller->state == CONTROLLER_STOPPING)
        return;
    bool can_lead =
        lease_is_held(&controller->lease) && have_kinds_synced(controller, REQUIRED_KINDS);
    if (can_lead && controller->state == CONTROLLER_STANDBY &&
        outage_find_unexpired_shift(controller->cluster, get_wall_time()))
        outage_monitor_free(TAKE(controller->outage_monitor));
    set_state(controller, can_lead ? CONTROLLER_LEADING : CONTROLLER_STANDBY);
    update_outage_monitor(controller);
}

static enum list_state get_list_state(const struct controller *controller) {
    if (!have_kinds_synced(controller, MARKED_KINDS))
        return LISTS_PENDING;
    FOR_EACH_IN(reflector, controller->reflectors, KIND_COUNT)
        if (reflector->if_absent && reflector->is_failing && reflector->failure_status == 403)
            return LISTS_FORBIDDEN;
    return LISTS_SYNCED;
}

/* The published outage, unless its zone is only degraded or an operator has made it partial. */
static const struct shift *find_unreachable_target(const struct cluster *cluster) {
    const struct shift *shift = outage_find_unexpired_shift(cluster, get_wall_time());
    return shift && !shift->min_remaining_percent && !shift_is_partial(shift) ? shift : nullptr;
}

/* `shift plan` reads the state and the scope from the Lease. */
static void update_marks(struct controller *controller, const shift_set *shifts) {
    struct cluster_changes changes = cluster_take_changes(controller->cluster);
    struct marker_inputs inputs = {.shifts = shifts,
                                   .outage = find_unreachable_target(controller->cluster),
                                   .changes = &changes,
                                   .list_state = get_list_state(controller),
                                   .has_other_proxy = controller->agent_poller.has_other_proxy};
    slice_marker_update(controller->slice_marker, &inputs);
    cluster_release_changes(controller->cluster, &changes);
    if (marking_report_has_pending(&controller->slice_marker->table.report))
        agent_poller_expire_counts(&controller->agent_poller);
    lease_set_annotation(&controller->lease, SLICE_MARKING_ANNOTATION,
                         marking_state_to_string(controller->slice_marker->known_state));
    lease_set_annotation(&controller->lease, SLICE_SCOPE_ANNOTATION,
                         controller->options->slice_scope_name);
}

/* The model borrows from `controller`, and is valid until control returns to the event loop. */
static struct controller_model build_model(struct controller *controller) {
    assert(controller->state == CONTROLLER_LEADING);
    struct controller_model model = {
        .cluster = controller->cluster,
        .now = get_wall_time(),
        .keep_expired = controller->options->keep_expired,
        .agent_reports = controller->agent_poller.reports,
        .selector_matches = controller->selector_watches.matches,
        .arc_report_is_new = controller->arc_report_is_new,
        .has_endpoints = get_list_state(controller) == LISTS_SYNCED,
        .pool_writes = controller->pool_monitor->writes,
    };
    if (controller->arc_poller && controller->arc_poller->report_is_valid)
        model.arc_report = &controller->arc_poller->report;
    shifts_select_active(model.cluster, (struct clock_reading){.wall = model.now}, &(shift_set){},
                         &model.active_shifts);
    if (controller->outage_monitor)
        model.outage_report = outage_monitor_get_report(controller->outage_monitor);
    update_marks(controller, &model.active_shifts);
    model.mark_table = &controller->slice_marker->table;
    model.marking = &model.mark_table->report;
    model.mark_interval = SECOND / controller->options->slice_rate;
    return model;
}

static void release_model(struct controller_model *model) {
    shifts_release(&model->active_shifts);
}

static void update_selector_watches(struct controller *controller) {
    AUTO(strings_release) string_vector selectors = {};
    FOR_EACH_OBJECT(shift, shift, controller->cluster, KIND_SHIFT)
        if (!string_is_empty(shift->node_selector) && shift->expires > get_wall_time())
            PUSH(selectors, copy_string(shift->node_selector));
    pool_monitor_list_selectors(controller->pool_monitor, &selectors);
    selector_watches_update(&controller->selector_watches, &selectors);
}

static void scan_objects(void *context) {
    struct controller *controller = context;
    timer_start_after(&controller->scan_timer, SCAN_PERIOD);
    update_state(controller);
    if (controller->state != CONTROLLER_LEADING) {
        cluster_discard_changes(controller->cluster);
        return;
    }
    update_selector_watches(controller);
    AUTO(release_model) struct controller_model model = build_model(controller);
    controller->arc_report_is_new = false;
    agent_poller_set_expected(&controller->agent_poller, &model.active_shifts);
    pool_monitor_update(controller->pool_monitor, &model);
    model.pool_writes = controller->pool_monitor->writes;
    FOR_EACH_IN(worker, controller->workers, reconciler_count)
        worker_scan(worker, &model);
    shift_events_update(controller->shift_events, &model);
    timer_start_within(&controller->dispatch_timer, 0);
}

static void dispatch_writes(void *context) {
    struct controller *controller = context;
    update_state(controller);
    if (controller->state != CONTROLLER_LEADING)
        return;
    AUTO(release_model) struct controller_model model = build_model(controller);
    usec next_time = NEVER;
    FOR_EACH_IN(worker, controller->workers, reconciler_count) {
        usec ready_time = worker_dispatch(worker, &model);
        next_time = MIN(next_time, ready_time);
    }
    timer_start_at(&controller->dispatch_timer, next_time);
}

static void start_reflectors(struct controller *controller, struct callback changed) {
    for (enum kind kind = 0; kind < KIND_COUNT; kind++) {
        controller->reflectors[kind] = (struct reflector){
            .listing = {.api = &controller->api, .cluster = controller->cluster, .kind = kind},
            .synced_changed = changed};
        if (MARKED_KINDS & KIND_BIT(kind))
            controller->reflectors[kind].if_absent = "shifts mark no EndpointSlices";
        if ((REQUIRED_KINDS | MARKED_KINDS) & KIND_BIT(kind))
            reflector_start(&controller->reflectors[kind]);
    }
}

int controller_open(struct controller *controller, const struct controller_options *options,
                    const struct arc_endpoint *arc_endpoint, struct error *error) {
    *controller = (struct controller){.options = options, .state = CONTROLLER_STANDBY};
    struct api *api = &controller->api;
    struct kubeconfig_request request = {.path = options->kubeconfig, .master = options->master};
    int result = api_open(api, &request, error);
    if (result < 0)
        return result;

    timer_open(&controller->scan_timer, scan_objects, controller);
    timer_open(&controller->dispatch_timer, dispatch_writes, controller);
    struct callback changed = {.function = schedule_scan, .context = controller};
    controller->cluster = cluster_new(nullptr);
    controller->cluster->changed = changed;
    controller->cluster->keeps_headless = true;
    start_reflectors(controller, changed);
    lease_open(&controller->lease, api, options->namespace, changed);
    controller->selector_watches = (struct selector_watches){.api = api, .changed = changed};
    agent_poller_open(&controller->agent_poller, controller->cluster,
                      (uint16_t)options->health_port, changed);
    if (arc_endpoint) {
        controller->arc_poller = NEW(struct arc_poller);
        arc_poller_open(controller->arc_poller, arc_endpoint, options->arc_period,
                        (struct callback){.function = on_arc_polled, .context = controller});
    }
    controller->workers = allocate_zeroed(reconciler_count, sizeof(struct worker));
    for (size_t index = 0; index < reconciler_count; index++)
        worker_open(&controller->workers[index], reconcilers[index], api,
                    (struct callback){.function = on_write_finished, .context = controller});
    return 0;
}

const struct marking_report *controller_get_marking(const struct controller *controller) {
    static const struct marking_report standby_report = {.state = MARKING_STARTING};
    return controller->slice_marker ? &controller->slice_marker->table.report : &standby_report;
}

void controller_stop(struct controller *controller, struct callback stopped) {
    if (controller->state == CONTROLLER_STOPPING)
        return;
    set_state(controller, CONTROLLER_STOPPING);
    lease_stop(&controller->lease, stopped);
}

void controller_close(struct controller *controller) {
    assert(controller->state == CONTROLLER_STOPPING);
    free(controller->workers);
    if (controller->arc_poller)
        arc_poller_close(controller->arc_poller);
    free(controller->arc_poller);
    agent_poller_close(&controller->agent_poller);
    lease_close(&controller->lease);
    FOR_EACH_IN(reflector, controller->reflectors, KIND_COUNT)
        reflector_stop(reflector);
    api_close(&controller->api);
    cluster_free(controller->cluster);
    timer_close(&controller->dispatch_timer);
    timer_close(&controller->scan_timer);
}
