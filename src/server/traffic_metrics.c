#include "server/traffic_metrics.h"

#include "server/exposition.h"
#include "traffic/series.h"

static const struct {
    const char *name, *type, *help;
} metrics[MEASURE_COUNT] = {
    [MEASURE_NEW_CONNECTIONS] = {.name = "zoneproxy_service_connections_total",
                                 .type = "counter",
                                 .help = "New connections and UDP flows."},
    [MEASURE_OPEN_CONNECTIONS] = {.name = "zoneproxy_service_open_connections",
                                  .type = "gauge",
                                  .help = "Open connections and tracked UDP flows."},
    [MEASURE_BYTES] = {.name = "zoneproxy_service_bytes_total",
                       .type = "counter",
                       .help = "Bytes in both directions, with IP headers."},
    [MEASURE_CROSS_ZONE_BYTES] = {.name = "zoneproxy_service_cross_zone_bytes_total",
                                  .type = "counter",
                                  .help = "Bytes to and from backends in other zones."},
};

static void write_measure(struct exposition *out, const struct measurement *measurement,
                          enum measure measure) {
    expose_metric(out, metrics[measure].name, metrics[measure].type, metrics[measure].help);
    /* The open connections are unknown until series_update() has run. */
    if (measure == MEASURE_OPEN_CONNECTIONS && !measurement->stats.interval)
        return;
    FOR_EACH_HASHED(service, measurement->stats.services)
        if (service->series.is_selected)
            expose_sample(out, (double)service->series.counts.values[measure],
                          LABELS("service_name", service->key));
    expose_sample(out, (double)measurement->other_series.values[measure],
                  LABELS("service_name", "other"));
}

void traffic_metrics_handle_request(struct traffic_meter *meter, struct http_reply *reply) {
    struct error error;
    if (traffic_meter_request(meter, CONSUMER_METRICS, &error) < 0) {
        reply->status = 503;
        append_string(&reply->body, "%s\n", error.message);
        return;
    }
    reply->status = 200;
    reply->content_type = EXPOSITION_CONTENT_TYPE;
    struct measurement *measurement = &meter->measurement;
    /* Without rates, all Services have the same score. */
    if (measurement->stats.interval)
        series_update(&measurement->stats, &measurement->other_series, get_monotonic_time());
    struct exposition out = {.text = &reply->body};
    FOR_EACH_MEASURE(measure)
        write_measure(&out, measurement, measure);
    expose_unlabelled_metric(&out, "zoneproxy_traffic_sampling_interval", "gauge",
                             "The counters are estimated from one connection in this many.",
                             sampling_get_interval(measurement->flows.counted));
    expose_unlabelled_metric(&out, "zoneproxy_traffic_event_overruns_total", "counter",
                             "Times that conntrack events were lost, and with them some traffic.",
                             (double)measurement->overrun_count);
    expose_unlabelled_metric(&out, "zoneproxy_traffic_unaccounted_connections", "gauge",
                             "Open connections that began while nf_conntrack_acct was off.",
                             (double)measurement->unaccounted_count);
}
