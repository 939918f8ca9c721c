#include "traffic/service_stats.h"

/* The time constant of `average_rates`. */
constexpr usec AVERAGING_PERIOD = 5 * MINUTE;

static bool has_traffic(const struct traffic_counts *counts) {
    return memcmp(counts, &(struct traffic_counts){}, sizeof(*counts)) != 0;
}

void service_stats_add(struct service_stats *stats, const char *key,
                       const struct traffic_counts *counts) {
    if (!has_traffic(counts))
        return;
    struct service_traffic *service;
    HASH_FIND_STR(stats->services, key, service);
    if (!service) {
        service = NEW(struct service_traffic);
        service->key = copy_string(key);
        HASH_ADD_KEYPTR(hh, stats->services, service->key, strlen(key), service);
    }
    FOR_EACH_MEASURE(measure)
        service->pending.values[measure] += counts->values[measure];
}

void service_stats_reset_open_connections(struct service_stats *stats) {
    FOR_EACH_HASHED(service, stats->services)
        service->pending.values[MEASURE_OPEN_CONNECTIONS] = 0;
}

static void remove_service(struct service_stats *stats, struct service_traffic *service) {
    UNHASH(stats->services, service);
    free(service->key);
    free(service);
}

static void apply_pending_counts(struct service_traffic *service, usec interval) {
    double smoothing = (double)interval / (double)(interval + AVERAGING_PERIOD);
    FOR_EACH_MEASURE(measure) {
        uint64_t count = service->pending.values[measure];
        if (measure == MEASURE_OPEN_CONNECTIONS) {
            service->totals.values[measure] = count;
            service->rates[measure] = (double)count;
        } else {
            service->totals.values[measure] += count;
            service->rates[measure] = interval ? (double)count / usec_to_seconds(interval) : 0;
        }
        service->average_rates[measure] +=
            smoothing * (service->rates[measure] - service->average_rates[measure]);
    }
    service->pending = (struct traffic_counts){};
}

void service_stats_end_interval(struct service_stats *stats, usec now) {
    if (stats->start_time)
        stats->interval = now - stats->update_time;
    else
        stats->start_time = now;
    stats->update_time = now;
    FOR_EACH_HASHED(service, stats->services) {
        if (has_traffic(&service->pending))
            service->last_active_time = now;
        apply_pending_counts(service, stats->interval);
        if (now - service->last_active_time >= SERVICE_IDLE_TIMEOUT)
            remove_service(stats, service);
    }
}

void service_stats_release(struct service_stats *stats) {
    FOR_EACH_HASHED(service, stats->services)
        remove_service(stats, service);
    *stats = (struct service_stats){};
}
