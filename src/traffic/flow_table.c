#include "traffic/flow_table.h"

#include <sys/param.h>

/* A record outlives its entry if the destroy event is lost. One dump is not enough to tell, because
 * a dump can skip entries while the kernel resizes its table. */
constexpr uint32_t MAX_MISSED_DUMP_COUNT = 2;

struct flow_record {
    uint64_t key;
    uint64_t byte_count;
    uint32_t id;
    uint32_t last_dump_index : 31;
    /* The running dump may still deliver an older state of the entry, which must not count. */
    bool is_deleted : 1;
    UT_hash_handle hh;
};

/* The ID alone has too few bits. It is a hash of the entry's memory address and original tuple, so
 * a later connection between the same ports can have the same key. */
static uint64_t compute_key(const struct flow *flow) {
    struct {
        struct address client, backend;
        uint32_t id, client_port;
    } fields = {.client = flow->client,
                .backend = flow->backend,
                .id = flow->id,
                .client_port = flow->client_port};
    return hash_bytes(&fields, sizeof(fields));
}

static struct flow_record *find_record(const struct flow_table *table, const struct flow *flow) {
    uint64_t key = compute_key(flow);
    struct flow_record *record;
    HASH_FIND(hh, table->records, &key, sizeof(key), record);
    return record;
}

static struct flow_record *add_record(struct flow_table *table, const struct flow *flow) {
    struct flow_record *record = NEW(struct flow_record);
    record->key = compute_key(flow);
    record->id = flow->id;
    HASH_ADD(hh, table->records, key, sizeof(record->key), record);
    table->record_counts[sampling_get_class(table->recorded, flow->id)]++;
    return record;
}

static void remove_record(struct flow_table *table, struct flow_record *record) {
    table->record_counts[sampling_get_class(table->recorded, record->id)]--;
    UNHASH(table->records, record);
    free(record);
}

static bool is_obsolete(const struct flow_table *table, const struct flow_record *record) {
    return !sampling_includes_flow(table->recorded, record->id, record->byte_count) ||
           (record->is_deleted && !table->is_dumping) ||
           table->dump_count > record->last_dump_index + MAX_MISSED_DUMP_COUNT;
}

/* Also recounts the classes, which a change of `recorded` invalidates. */
static void remove_obsolete_records(struct flow_table *table) {
    memset(table->record_counts, 0, sizeof(table->record_counts));
    FOR_EACH_HASHED(record, table->records) {
        table->record_counts[sampling_get_class(table->recorded, record->id)]++;
        if (is_obsolete(table, record))
            remove_record(table, record);
    }
}

void flow_table_coarsen_sampling(struct flow_table *table, enum flow_class class) {
    unsigned level = MIN(table->recorded.levels[class] + 1, MAX_SAMPLING_LEVEL);
    table->recorded.levels[class] = level;
    table->counted.levels[class] = MAX(table->counted.levels[class], level);
    table->event_counts[class] /= 2;
    remove_obsolete_records(table);
}

static uint32_t get_load(const struct flow_table *table, enum flow_class class) {
    return MAX(table->record_counts[class], table->event_counts[class]);
}

static void enforce_limits(struct flow_table *table) {
    for (enum flow_class class = 0; class < FLOW_CLASS_COUNT; class++)
        while (get_load(table, class) > FLOW_CLASS_LIMIT &&
               table->recorded.levels[class] < MAX_SAMPLING_LEVEL)
            flow_table_coarsen_sampling(table, class);
}

/* A level doubles the load of FLOW_SAMPLED, which is aimed at half the limit. Its effect on
 * FLOW_LARGE depends on the sizes of the flows, so that class takes one level at a time. */
static void refine_sampling(struct flow_table *table) {
    unsigned *levels = table->recorded.levels;
    if (get_load(table, FLOW_LARGE) <= FLOW_CLASS_LIMIT / 4 && levels[FLOW_LARGE] > 0)
        levels[FLOW_LARGE]--;
    for (uint32_t load = get_load(table, FLOW_SAMPLED);
         load <= FLOW_CLASS_LIMIT / 4 && levels[FLOW_SAMPLED] > 0; load *= 2)
        levels[FLOW_SAMPLED]--;
}

void flow_table_begin_dump(struct flow_table *table, usec now) {
    assert(!table->is_dumping);
    if (now - table->window_start_time >= MIN_EVENT_WINDOW) {
        struct sampling previous = table->recorded;
        refine_sampling(table);
        if (previous.levels[FLOW_SAMPLED] != table->recorded.levels[FLOW_SAMPLED])
            remove_obsolete_records(table);
        memset(table->event_counts, 0, sizeof(table->event_counts));
        table->window_start_time = now;
    }
    table->is_dumping = true;
}

void flow_table_end_dump(struct flow_table *table, bool is_complete) {
    assert(table->is_dumping);
    table->is_dumping = false;
    if (is_complete) {
        table->dump_count++;
        table->counted = table->recorded;
    }
    remove_obsolete_records(table);
}

/* `record` may be NULL. A counter below the recorded one belongs to a later connection. */
static struct flow_increment compute_increment(const struct flow_table *table,
                                               const struct flow_record *record,
                                               const struct flow *flow) {
    if (table->dump_count == 0)
        return (struct flow_increment){};
    uint64_t estimate = sampling_estimate_bytes(table->counted, flow->id, flow->byte_count);
    if (!record || record->is_deleted || flow->byte_count < record->byte_count)
        return (struct flow_increment){.connection_count =
                                           sampling_get_weight(table->counted, flow->id),
                                       .byte_count = estimate};
    return (struct flow_increment){
        .byte_count =
            estimate - sampling_estimate_bytes(table->counted, flow->id, record->byte_count)};
}

/* `record` may be NULL. */
static void store_flow(struct flow_table *table, struct flow_record *record,
                       const struct flow *flow, bool is_deleted) {
    bool is_needed = sampling_includes_flow(table->recorded, flow->id, flow->byte_count) &&
                     (table->is_dumping || !is_deleted);
    if (is_needed) {
        if (!record)
            record = add_record(table, flow);
        record->byte_count = flow->byte_count;
        record->last_dump_index = table->dump_count;
        record->is_deleted = is_deleted;
    } else if (record) {
        remove_record(table, record);
    }
    enforce_limits(table);
}

struct flow_increment flow_table_record_entry(struct flow_table *table, const struct flow *flow) {
    assert(table->is_dumping);
    struct flow_record *record = find_record(table, flow);
    /* If this is a later connection with the same key, the next dump or its event counts it. */
    if (record && record->is_deleted)
        return (struct flow_increment){};
    struct flow_increment increment = compute_increment(table, record, flow);
    store_flow(table, record, flow, false);
    return increment;
}

struct flow_increment flow_table_record_deletion(struct flow_table *table,
                                                 const struct flow *flow) {
    struct flow_record *record = find_record(table, flow);
    struct flow_increment increment = compute_increment(table, record, flow);
    table->event_counts[sampling_get_class(table->recorded, flow->id)]++;
    store_flow(table, record, flow, true);
    return increment;
}

void flow_table_release(struct flow_table *table) {
    FOR_EACH_HASHED(record, table->records)
        remove_record(table, record);
    *table = (struct flow_table){};
}
