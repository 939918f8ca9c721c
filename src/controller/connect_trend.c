#include "controller/connect_trend.h"

#include <inttypes.h>
#include <math.h>

/* Of the G-test. Chance exceeds it in one of two million independent windows. */
constexpr double MIN_G_STATISTIC = 24;
constexpr double MIN_FAILED_SAMPLE_COUNT = 5;
/* Fewer connects before the shift, if none has failed, are treated like no traffic. */
constexpr int64_t MIN_BASELINE_COUNT = 10;

/* The highest count that one agent reports. */
struct highest_count {
    int64_t count;
    const char *node_name;
};

struct cluster_connects {
    struct connect_counts windows[WINDOW_COUNT];
    struct highest_count ejected, failing;
};

static void update_highest(struct highest_count *highest, int64_t count, const char *node_name) {
    if (count > highest->count)
        *highest = (struct highest_count){.count = count, .node_name = node_name};
}

static struct cluster_connects sum_reports(const struct agent_report *reports,
                                           const char *shift_name) {
    struct cluster_connects sum = {};
    for (const struct agent_report *report = reports; report; report = report->hh.next) {
        const struct shift_connects *connects = agent_report_find_connects(report, shift_name);
        if (!connects)
            continue;
        for (enum connect_window window = 0; window < WINDOW_COUNT; window++)
            connect_counts_add(&sum.windows[window], connects->windows[window]);
        update_highest(&sum.ejected, connects->ejected_count, report->node_name);
        update_highest(&sum.failing, connects->failing_count, report->node_name);
    }
    return sum;
}

static double get_failed_share(struct connect_counts counts) {
    return counts.failed ? (double)counts.failed / (double)counts.total : 0;
}

/* The factor by which sampling has increased the variance of `failed`. */
static double get_dispersion(struct connect_counts counts) {
    return counts.failed ? (double)counts.variance / (double)counts.failed : 1;
}

/* The Kullback-Leibler divergence of two Bernoulli distributions. */
static double get_divergence(double share, double expected_share) {
    double divergence = 0;
    if (share > 0)
        divergence += share * log(share / expected_share);
    if (share < 1)
        divergence += (1 - share) * log((1 - share) / (1 - expected_share));
    return divergence;
}

static bool has_risen(struct connect_counts before, struct connect_counts recent,
                      unsigned tolerance_percent) {
    double tolerated_share = get_failed_share(before) + tolerance_percent / 100.0;
    double recent_share = get_failed_share(recent);
    if (recent_share <= tolerated_share ||
        (double)recent.failed / get_dispersion(recent) < MIN_FAILED_SAMPLE_COUNT)
        return false;
    double before_total = (double)before.total, recent_total = (double)recent.total;
    if (!before.failed && before.total < MIN_BASELINE_COUNT)
        before_total = fmax(before_total, recent_total);
    double pooled_share = (tolerated_share * before_total + recent_share * recent_total) /
                          (before_total + recent_total);
    double statistic = 2 * (before_total * get_divergence(tolerated_share, pooled_share) +
                            recent_total * get_divergence(recent_share, pooled_share));
    return statistic / fmax(get_dispersion(before), get_dispersion(recent)) >= MIN_G_STATISTIC;
}

char *connect_trend_describe_failure(const struct agent_report *reports, const char *shift_name,
                                     unsigned tolerance_percent) {
    if (tolerance_percent >= 100)
        return nullptr;
    struct cluster_connects sum = sum_reports(reports, shift_name);
    struct connect_counts before = sum.windows[WINDOW_BEFORE];
    for (enum connect_window window = WINDOW_SHORT; window < WINDOW_COUNT; window++) {
        struct connect_counts recent = sum.windows[window];
        if (has_risen(before, recent, tolerance_percent))
            return format_string("%" PRId64 " of %" PRId64 " recent connects (%.1f%%) failed on "
                                 "the remaining nodes, against %" PRId64 " of %" PRId64
                                 " (%.1f%%) before the shift",
                                 recent.failed, recent.total, 100 * get_failed_share(recent),
                                 before.failed, before.total, 100 * get_failed_share(before));
    }
    if (sum.ejected.count)
        return format_string("the agent on %s has ejected %" PRId64
                             " %s on the remaining nodes after failed connects",
                             sum.ejected.node_name, sum.ejected.count,
                             select_plural((size_t)sum.ejected.count, "endpoint", "endpoints"));
    if (sum.failing.count)
        return format_string(
            "every connect from %s to %" PRId64
            " Service %s that answered before the shift fails on the remaining nodes",
            sum.failing.node_name, sum.failing.count,
            select_plural((size_t)sum.failing.count, "address", "addresses"));
    return nullptr;
}
