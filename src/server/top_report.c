#include "server/top_report.h"

#include "netlink/conntrack_sysctls.h"

static const struct {
    const char *name, *total_key, *rate_key;
} columns[MEASURE_COUNT] = {
    [MEASURE_NEW_CONNECTIONS] = {.name = "new",
                                 .total_key = "newConnections",
                                 .rate_key = "newConnectionsPerSecond"},
    [MEASURE_OPEN_CONNECTIONS] = {.name = "open", .total_key = "openConnections"},
    [MEASURE_BYTES] = {.name = "bytes", .total_key = "bytes", .rate_key = "bytesPerSecond"},
    [MEASURE_CROSS_ZONE_BYTES] = {.name = "cross-zone",
                                  .total_key = "crossZoneBytes",
                                  .rate_key = "crossZoneBytesPerSecond"},
};

struct row {
    const struct service_traffic *service;
    double rate;    /* of the sort column */
    uint64_t total; /* likewise */
};

int top_parse_column(const char *name, struct top_order *order, struct error *error) {
    if (strings_equal(name, "service")) {
        *order = (struct top_order){.kind = ORDER_BY_NAME};
        return 0;
    }
    FOR_EACH_MEASURE(measure) {
        if (strings_equal(name, columns[measure].name)) {
            *order = (struct top_order){.kind = ORDER_BY_MEASURE, .measure = measure};
            return 0;
        }
    }
    return FAIL(error, "--sort must be service, new, open, bytes or cross-zone, got \"%s\"",
                string_or_default(name, ""));
}

static int compare_rows(const void *a, const void *b) {
    const struct row *left = a, *right = b;
    if (left->rate != right->rate)
        return COMPARE(right->rate, left->rate);
    if (left->total != right->total)
        return COMPARE(right->total, left->total);
    return strcmp(left->service->key, right->service->key);
}

static void add_measures(json_object *object, const struct service_traffic *service) {
    FOR_EACH_MEASURE(measure) {
        document_set_number(object, columns[measure].total_key,
                            (int64_t)service->totals.values[measure]);
        if (columns[measure].rate_key)
            document_set_decimal(object, columns[measure].rate_key, service->rates[measure]);
    }
}

static void add_total(json_object *report, const struct service_stats *stats) {
    struct service_traffic sum = {};
    FOR_EACH_HASHED(service, stats->services) {
        FOR_EACH_MEASURE(measure) {
            sum.totals.values[measure] += service->totals.values[measure];
            sum.rates[measure] += service->rates[measure];
        }
    }
    json_object *total = check_allocation(json_object_new_object());
    add_measures(total, &sum);
    document_set(report, "total", total);
}

static void add_services(json_object *report, const struct service_stats *stats,
                         struct top_order order, int64_t row_limit) {
    VECTOR(struct row) rows = {};
    FOR_EACH_HASHED(service, stats->services) {
        struct row row = {.service = service};
        if (order.kind == ORDER_BY_MEASURE) {
            row.rate = service->rates[order.measure];
            row.total = service->totals.values[order.measure];
        }
        PUSH(rows, row);
    }
    SORT(rows, compare_rows);
    document_set_number(report, "serviceCount", rows.count);
    if (row_limit && row_limit < rows.count)
        rows.count = (uint32_t)row_limit;
    document_set(report, "services", json_object_new_array());
    FOR_EACH(row, rows) {
        json_object *item = document_append(report, "services");
        document_set_string(item, "service", row->service->key);
        add_measures(item, row->service);
    }
    RELEASE(rows);
}

static void add_accuracy(json_object *report, const struct measurement *measurement) {
    const struct service_stats *stats = &measurement->stats;
    document_set_decimal(report, "intervalSeconds", usec_to_seconds(stats->interval));
    document_set_decimal(report, "measuredSeconds",
                         usec_to_seconds(stats->update_time - stats->start_time));
    document_set_decimal(report, "ageSeconds",
                         usec_to_seconds(get_monotonic_time() - stats->update_time));
    document_set_number(report, "samplingInterval",
                        sampling_get_interval(measurement->flows.counted));
    document_set_bool(report, "hasAccounting", conntrack_has_accounting());
    document_set_bool(report, "hasEvents", conntrack_has_events());
    document_set_bool(report, "hasLostEvents", measurement->has_recent_overrun);
    document_set_number(report, "unaccountedConnections", (int64_t)measurement->unaccounted_count);
}

json_object *describe_top_services(const struct agent_status *agent, struct traffic_meter *meter,
                                   const struct http_request *request, struct error *error) {
    struct top_order order = {};
    int64_t row_limit;
    const char *limit_text = string_or_default(request->limit, "0");
    if (integer_parse(limit_text, 0, INT32_MAX, &row_limit) < 0) {
        error_set(error, "the row limit must be a non-negative integer, got \"%s\"", limit_text);
        return nullptr;
    }
    if (top_parse_column(request->path + strlen(TOP_PATH), &order, error) < 0 ||
        traffic_meter_request(meter, CONSUMER_TOP, error) < 0)
        return nullptr;
    json_object *report = check_allocation(json_object_new_object());
    const struct zone *zone = agent->cluster->self->info.zone;
    document_set_string(report, "node", agent->config->node_name);
    document_set_string(report, "zone", zone ? zone->name : "");
    const struct measurement *measurement = &meter->measurement;
    if (measurement->stats.interval) {
        add_accuracy(report, measurement);
        add_total(report, &measurement->stats);
        add_services(report, &measurement->stats, order, row_limit);
    }
    return report;
}
