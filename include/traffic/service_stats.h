/* The traffic of each Service, in intervals that end with a dump. It does no I/O. */
#pragma once

#include "base/clock.h"
#include "base/memory.h"

/* A Service without traffic or open connections for this long is removed. */
constexpr usec SERVICE_IDLE_TIMEOUT = HOUR;

/* MEASURE_OPEN_CONNECTIONS is a gauge: its total and its rate are both the last count. */
enum measure {
    MEASURE_NEW_CONNECTIONS,
    MEASURE_OPEN_CONNECTIONS,
    MEASURE_BYTES,
    MEASURE_CROSS_ZONE_BYTES,
    MEASURE_COUNT,
};

#define FOR_EACH_MEASURE(measure)                                                                  \
    for (enum measure measure = MEASURE_NEW_CONNECTIONS; measure < MEASURE_COUNT; measure++)

struct traffic_counts {
    uint64_t values[MEASURE_COUNT];
};

/* Written by series.c. */
struct service_series {
    bool is_selected;
    usec selection_time;
    struct traffic_counts counts;   /* the values of its series */
    struct traffic_counts exported; /* the totals that are in `counts` or in the other series */
};

struct service_traffic {
    char *key;
    struct traffic_counts pending; /* of the current interval */
    struct traffic_counts totals;  /* of all finished intervals */
    double rates[MEASURE_COUNT];   /* per second, in the last interval */
    double average_rates[MEASURE_COUNT];
    usec last_active_time;
    struct service_series series;
    UT_hash_handle hh;
};

/* All zero is valid. */
struct service_stats {
    struct service_traffic *services;
    usec start_time, update_time; /* the ends of the first and the last interval, or 0 */
    usec interval;                /* the duration of the last one; 0 until there are rates */
};

void service_stats_add(struct service_stats *stats, const char *key,
                       const struct traffic_counts *counts);
/* Discards the open connections that an incomplete dump has added. */
void service_stats_reset_open_connections(struct service_stats *stats);
void service_stats_end_interval(struct service_stats *stats, usec now);
void service_stats_release(struct service_stats *stats);
