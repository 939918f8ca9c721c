#include "traffic/meter.h"

#include <malloc.h>
#include <sys/param.h>

constexpr int EVENT_BUFFER_SIZE = 4 << 20;
/* Events are polled, because a wake-up for each would cost more than reading it. */
constexpr usec EVENT_POLL_PERIOD = 50 * MILLISECOND;
/* In one iteration of the event loop, which keeps it to about a millisecond. */
constexpr unsigned MAX_EVENTS_PER_READ = 512;
/* Overrides `max_cpu_percent` for a very large table. */
constexpr usec MAX_DUMP_COOLDOWN = MINUTE;

static const struct {
    usec timeout, min_dump_period;
    int max_cpu_percent; /* of one core, for dumps */
} consumer_settings[CONSUMER_COUNT] = {
    [CONSUMER_TOP] = {.timeout = 3 * SECOND, .min_dump_period = SECOND, .max_cpu_percent = 10},
    [CONSUMER_METRICS] = {.timeout = 5 * MINUTE,
                          .min_dump_period = 5 * SECOND,
                          .max_cpu_percent = 5},
};

static bool is_flow_open(const struct flow *flow) {
    return flow->original_destination.protocol != IPPROTO_TCP ||
           (flow->is_answered && !flow->is_closed);
}

static void count_flow(struct traffic_meter *meter, const struct flow *flow,
                       struct flow_increment increment, bool is_open) {
    struct measurement *measurement = &meter->measurement;
    struct flow_attribution attribution = meter->attribute_flow(meter->context, flow);
    if (!attribution.service_key)
        return;
    bool is_cross_zone = cross_zone_backends_record_use(&measurement->backends, &flow->backend,
                                                        attribution.locality);
    struct traffic_counts counts = {
        .values = {[MEASURE_NEW_CONNECTIONS] = increment.connection_count,
                   [MEASURE_OPEN_CONNECTIONS] = is_open ? 1 : 0,
                   [MEASURE_BYTES] = increment.byte_count,
                   [MEASURE_CROSS_ZONE_BYTES] = is_cross_zone ? increment.byte_count : 0}};
    service_stats_add(&measurement->stats, attribution.service_key, &counts);
    if (is_open && flow->byte_count == 0)
        measurement->pending_unaccounted_count++;
}

static void on_deletion(void *context, const struct nlmsghdr *event) {
    struct traffic_meter *meter = context;
    struct flow flow;
    if (conntrack_parse(event, &flow))
        count_flow(meter, &flow, flow_table_record_deletion(&meter->measurement.flows, &flow),
                   false);
}

/* After a failure the previous filter stays, and the next call retries. */
static void update_filter(struct traffic_meter *meter) {
    struct measurement *measurement = &meter->measurement;
    struct sampling sampling = measurement->flows.recorded;
    if (memcmp(&sampling, &measurement->filter_sampling, sizeof(sampling)) != 0 &&
        sampling_attach_filter(sampling, subscription_get_fd(&meter->deletions)) == 0)
        measurement->filter_sampling = sampling;
}

/* Returns whether the socket's queue is empty. */
static bool read_events(struct traffic_meter *meter) {
    struct measurement *measurement = &meter->measurement;
    struct drain_result result =
        subscription_drain(&meter->deletions, MAX_EVENTS_PER_READ, on_deletion, meter);
    if (result.has_overrun) {
        measurement->overrun_count++;
        flow_table_coarsen_sampling(&measurement->flows, FLOW_SAMPLED);
    }
    update_filter(meter);
    bool is_drained = result.read_count < MAX_EVENTS_PER_READ;
    timer_start_after(&measurement->event_timer, is_drained ? EVENT_POLL_PERIOD : 0);
    return is_drained;
}

static usec get_expiry_time(const struct measurement *measurement) {
    return MAX(measurement->expiry_times[CONSUMER_TOP],
               measurement->expiry_times[CONSUMER_METRICS]);
}

/* The timer also ends the measurement, so it fires no later than the last request expires. */
static void schedule_dump(struct measurement *measurement) {
    usec time = get_expiry_time(measurement);
    for (size_t consumer = 0; consumer < CONSUMER_COUNT; consumer++) {
        usec cooldown =
            MIN(measurement->dump_cpu_time * 100 / consumer_settings[consumer].max_cpu_percent,
                MAX_DUMP_COOLDOWN);
        usec due_time =
            measurement->dump_end_time + MAX(consumer_settings[consumer].min_dump_period, cooldown);
        if (MAX(due_time, get_monotonic_time()) < measurement->expiry_times[consumer])
            time = MIN(time, due_time);
    }
    timer_start_at(&measurement->dump_timer, time);
}

static void end_interval(struct measurement *measurement) {
    service_stats_end_interval(&measurement->stats, measurement->dump_end_time);
    cross_zone_backends_remove_unused(&measurement->backends);
    measurement->unaccounted_count = measurement->pending_unaccounted_count;
    measurement->has_recent_overrun =
        measurement->overrun_count != measurement->finished_overrun_count;
    measurement->finished_overrun_count = measurement->overrun_count;
}

/* `failure` is NULL if the dump is complete. */
static void finish_dump(struct traffic_meter *meter, const char *failure) {
    struct measurement *measurement = &meter->measurement;
    measurement->dump_phase = DUMP_IDLE;
    flow_table_end_dump(&measurement->flows, !failure);
    measurement->dump_end_time = get_monotonic_time();
    if (failure) {
        log_once(&meter->dump_failure, LOG_WARNING,
                 "cannot dump conntrack to measure the traffic of Services: %s", failure);
        service_stats_reset_open_connections(&measurement->stats);
    } else {
        log_filter_reset(&meter->dump_failure);
        end_interval(measurement);
    }
    measurement->pending_unaccounted_count = 0;
    /* The first rates need two dumps, so the first dump has no cooldown. */
    if (failure || measurement->stats.interval)
        measurement->dump_cpu_time = meter->dump.cpu_time;
    schedule_dump(measurement);
}

/* An entry that was deleted before the first dump reached it has no record. If its event were read
 * after the end of that dump, it would count as a new connection with all its bytes. */
static void on_events_due(void *context) {
    struct traffic_meter *meter = context;
    bool is_drained = read_events(meter);
    if (is_drained && meter->measurement.dump_phase == DUMP_DRAINING_EVENTS)
        finish_dump(meter, nullptr);
}

static int on_entry(const struct nlmsghdr *entry, void *context) {
    struct traffic_meter *meter = context;
    struct flow flow;
    if (conntrack_parse(entry, &flow) && flow.is_translated)
        PUSH(meter->measurement.dumped_flows, flow);
    return MNL_CB_OK;
}

static void on_dump_progress(void *context, bool finished, int result) {
    struct traffic_meter *meter = context;
    struct measurement *measurement = &meter->measurement;
    /* An entry can have the key of a deleted one, whose event must be recorded first. */
    read_events(meter);
    FOR_EACH(flow, measurement->dumped_flows)
        count_flow(meter, flow, flow_table_record_entry(&measurement->flows, flow),
                   is_flow_open(flow));
    measurement->dumped_flows.count = 0;
    if (finished && result < 0) {
        finish_dump(meter, strerror(-result));
    } else if (finished) {
        measurement->dump_phase = DUMP_DRAINING_EVENTS;
        timer_start_after(&measurement->event_timer, 0);
    }
}

static void start_dump(struct traffic_meter *meter) {
    struct measurement *measurement = &meter->measurement;
    read_events(meter);
    measurement->dump_phase = DUMP_READING_ENTRIES;
    flow_table_begin_dump(&measurement->flows, get_monotonic_time());
    update_filter(meter);
    struct request request;
    /* No status filter: the kernel fills the first datagram under the ctnetlink mutex. If few
     * entries matched, that would block the event loop's conntrack requests for a walk of the whole
     * table. */
    const struct nlmsghdr *message = conntrack_build_full_dump_request(&request, false);
    struct error error;
    if (async_dump_start(&meter->dump, message, &error) < 0)
        finish_dump(meter, error.message);
}

static void release_measurement(struct measurement *measurement) {
    timer_close(&measurement->event_timer);
    timer_close(&measurement->dump_timer);
    flow_table_release(&measurement->flows);
    cross_zone_backends_release(&measurement->backends);
    service_stats_release(&measurement->stats);
    RELEASE(measurement->dumped_flows);
    *measurement = (struct measurement){};
}

static void stop_measurement(struct traffic_meter *meter) {
    subscription_unsubscribe(&meter->deletions);
    subscription_discard(&meter->deletions);
    release_measurement(&meter->measurement);
    malloc_trim(0);
    log_debug("stopped measuring the traffic of Services");
}

static void on_dump_due(void *context) {
    struct traffic_meter *meter = context;
    if (get_monotonic_time() >= get_expiry_time(&meter->measurement))
        stop_measurement(meter);
    else
        start_dump(meter);
}

static int start_measurement(struct traffic_meter *meter, struct error *error) {
    struct measurement *measurement = &meter->measurement;
    struct subscription_options options = {.group = NFNLGRP_CONNTRACK_DESTROY,
                                           .buffer_size = EVENT_BUFFER_SIZE};
    if (!meter->deletions.socket && subscription_open(&meter->deletions, options, error) < 0)
        return -EINVAL;
    int result = sampling_attach_filter(measurement->filter_sampling,
                                        subscription_get_fd(&meter->deletions));
    if (result < 0)
        return FAIL(error, "cannot filter conntrack events: %s", strerror(-result));
    subscription_subscribe(&meter->deletions);
    meter->dump.visit = on_entry;
    meter->dump.progress = on_dump_progress;
    meter->dump.context = meter;
    timer_open(&measurement->event_timer, on_events_due, meter);
    timer_open(&measurement->dump_timer, on_dump_due, meter);
    log_debug("started measuring the traffic of Services");
    return 0;
}

int traffic_meter_request(struct traffic_meter *meter, enum traffic_consumer consumer,
                          struct error *error) {
    if (!meter->deletions.is_subscribed && start_measurement(meter, error) < 0)
        return FAIL_WITHIN(error, "cannot measure the traffic of Services");
    meter->measurement.expiry_times[consumer] =
        get_monotonic_time() + consumer_settings[consumer].timeout;
    if (meter->measurement.dump_phase == DUMP_IDLE)
        schedule_dump(&meter->measurement);
    return 0;
}

void traffic_meter_close(struct traffic_meter *meter) {
    async_dump_close(&meter->dump);
    subscription_close(&meter->deletions);
    release_measurement(&meter->measurement);
}
