#include "decode/object_table.h"

static struct object *find_entry(const struct object_table *table, const char *key) {
    struct object *entry;
    HASH_FIND_STR(table->entries, key, entry);
    return entry;
}

const void *object_table_find(const struct object_table *table, const char *key) {
    return find_entry(table, key);
}

static void remove_entry(struct object_table *table, struct object *entry) {
    table->type->clear(table->context, entry);
    UNHASH(table->entries, entry);
    free(entry);
    callback_run(table->changed);
}

/* Fills before it clears, so that a value which both versions refer to is never released. */
static void put_entry(struct object_table *table, struct object *previous,
                      const struct object_change *change) {
    size_t key_size = strlen(change->key) + 1;
    struct object *entry = allocate_zeroed(1, table->type->size + key_size);
    entry->key = memcpy((char *)entry + table->type->size, change->key, key_size);
    entry->epoch = table->epoch;
    table->type->fill(table->context, entry, previous, change);
    if (previous)
        remove_entry(table, previous);
    HASH_ADD_STR(table->entries, key, entry);
    callback_run(table->changed);
}

static void apply_change(const struct object_sink *sink, const struct object_change *change) {
    struct object_table *table = sink->context;
    struct object *entry = find_entry(table, change->key);
    switch (change->type) {
    case OBJECT_UPDATED:
        put_entry(table, entry, change);
        break;
    case OBJECT_DELETED:
        if (entry)
            remove_entry(table, entry);
        break;
    case OBJECT_UNDECODABLE:
        if (entry)
            entry->epoch = table->epoch;
        if (!table->is_quiet)
            log_error("skipping %s %s: %s", sink->info->name, change->key, change->error->message);
        break;
    }
}

static void begin_list(const struct object_sink *sink) {
    struct object_table *table = sink->context;
    table->epoch++;
}

static void end_list(const struct object_sink *sink) {
    struct object_table *table = sink->context;
    FOR_EACH_HASHED(entry, table->entries)
        if (entry->epoch != table->epoch)
            remove_entry(table, entry);
}

struct object_sink object_table_make_sink(struct object_table *table,
                                          const struct kind_info *info) {
    return (struct object_sink){.info = info,
                                .apply_change = apply_change,
                                .begin_list = begin_list,
                                .end_list = end_list,
                                .context = table};
}

void object_table_clear(struct object_table *table) {
    FOR_EACH_HASHED(entry, table->entries)
        remove_entry(table, entry);
}
