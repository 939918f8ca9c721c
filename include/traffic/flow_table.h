/* Turns conntrack's cumulative counters, from dumps and destroy events, into increments, so that
 * each connection and each byte counts once. It chooses the sampling that keeps its size and the
 * rate of events within FLOW_CLASS_LIMIT. It does no I/O. */
#pragma once

#include "traffic/sampling.h"

/* For each flow class: of the records, and of the events in one window. */
constexpr uint32_t FLOW_CLASS_LIMIT = 32768;
/* A window ends at the first dump that starts after this duration. */
constexpr usec MIN_EVENT_WINDOW = 10 * SECOND;

struct flow_increment {
    uint64_t connection_count, byte_count;
};

/* All zero is valid. */
struct flow_table {
    struct flow_record *records;
    /* A flow without a record counts as new. So a finer sampling first applies to the records
     * alone, and to the increments only after a complete dump. */
    struct sampling recorded, counted;
    uint32_t record_counts[FLOW_CLASS_COUNT], event_counts[FLOW_CLASS_COUNT];
    usec window_start_time;
    uint32_t dump_count; /* of complete dumps; nothing counts during the first */
    bool is_dumping;
};

void flow_table_begin_dump(struct flow_table *table, usec now);
/* The events that precede the entry in the kernel must have been recorded. */
struct flow_increment flow_table_record_entry(struct flow_table *table, const struct flow *flow);
void flow_table_end_dump(struct flow_table *table, bool is_complete);
struct flow_increment flow_table_record_deletion(struct flow_table *table, const struct flow *flow);
/* Raises the sampling level of `class` by one. */
void flow_table_coarsen_sampling(struct flow_table *table, enum flow_class class);
void flow_table_release(struct flow_table *table);
