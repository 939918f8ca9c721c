#include "traffic/series.h"

#include <sys/param.h>

/* A Service replaces a selected one only if its score is more than this many times as high. */
constexpr double REPLACEMENT_RATIO = 2;

struct candidate {
    struct service_traffic *service;
    double score;
};
typedef VECTOR(struct candidate) candidate_vector;

static int compare_candidates(const void *a, const void *b) {
    const struct candidate *left = a, *right = b;
    if (left->score != right->score)
        return COMPARE(right->score, left->score);
    return strcmp(left->service->key, right->service->key);
}

/* The Service's largest share of any measure. */
static double compute_score(const struct service_traffic *service,
                            const double sums[MEASURE_COUNT]) {
    double score = 0;
    FOR_EACH_MEASURE(measure)
        if (sums[measure] > 0)
            score = MAX(score, service->average_rates[measure] / sums[measure]);
    return score;
}

/* The highest score comes first. */
static candidate_vector rank_services(const struct service_stats *stats, usec now) {
    double sums[MEASURE_COUNT] = {};
    FOR_EACH_HASHED(service, stats->services)
        FOR_EACH_MEASURE(measure)
            sums[measure] += service->average_rates[measure];
    candidate_vector candidates = {};
    FOR_EACH_HASHED(service, stats->services) {
        double score = compute_score(service, sums);
        if (service->series.is_selected) {
            bool is_replaceable = now - service->series.selection_time >= MIN_SERIES_LIFETIME;
            /* A share is at most 1. */
            score = REPLACEMENT_RATIO * (is_replaceable ? score : 1);
        }
        PUSH(candidates, (struct candidate){.service = service, .score = score});
    }
    SORT(candidates, compare_candidates);
    return candidates;
}

static void export_counts(struct service_traffic *service, struct traffic_counts *target) {
    FOR_EACH_MEASURE(measure)
        if (measure != MEASURE_OPEN_CONNECTIONS)
            target->values[measure] +=
                service->totals.values[measure] - service->series.exported.values[measure];
    service->series.exported = service->totals;
}

void series_update(struct service_stats *stats, struct traffic_counts *other, usec now) {
    candidate_vector candidates = rank_services(stats, now);
    other->values[MEASURE_OPEN_CONNECTIONS] = 0;
    for (size_t rank = 0; rank < candidates.count; rank++) {
        struct service_traffic *service = candidates.items[rank].service;
        struct service_series *series = &service->series;
        uint64_t open_count = service->totals.values[MEASURE_OPEN_CONNECTIONS];
        series->counts.values[MEASURE_OPEN_CONNECTIONS] = open_count;
        if (rank >= SERIES_SERVICE_LIMIT) {
            series->is_selected = false;
            export_counts(service, other);
            other->values[MEASURE_OPEN_CONNECTIONS] += open_count;
        } else if (!series->is_selected) {
            series->is_selected = true;
            series->selection_time = now;
        } else if (now - series->selection_time > MAX_SCRAPE_INTERVAL) {
            export_counts(service, &series->counts);
        }
    }
    RELEASE(candidates);
}
