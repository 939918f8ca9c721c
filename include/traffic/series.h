/* Selects the Services that have metric series of their own. Every increment goes to exactly one
 * series, either the Service's or the shared one, so no counter decreases when the selection
 * changes.
 */
#pragma once

#include "traffic/service_stats.h"

constexpr unsigned SERIES_SERVICE_LIMIT = 50;
/* How long a Service keeps its series before one with a higher score can replace it. */
constexpr usec MIN_SERIES_LIFETIME = 10 * MINUTE;
/* rate() ignores the first value of a series. So the counters of a newly selected Service keep
 * their values for this long, in which every scraper reads them, and then catch up. */
constexpr usec MAX_SCRAPE_INTERVAL = 2 * MINUTE;
static_assert(MAX_SCRAPE_INTERVAL < MIN_SERIES_LIFETIME);

/* Call before each scrape. Updates the `series` of each Service, and `other` for those that are not
 * selected. */
void series_update(struct service_stats *stats, struct traffic_counts *other, usec now);
