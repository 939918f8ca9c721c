#include "routing/zone_table.h"

#include "base/intern.h"

struct zone_entry *zone_table_acquire(struct zone_table *table, const char *name) {
    struct zone_entry *entry;
    HASH_FIND_STR(table->entries, name, entry);
    if (entry)
        return zone_entry_retain(entry);
    uint32_t index = HASH_COUNT(table->entries);
    if (index == ZONE_LIMIT)
        return nullptr;
    if (table->free_indexes.count)
        index = table->free_indexes.items[--table->free_indexes.count];
    entry = NEW(struct zone_entry);
    *entry = (struct zone_entry){
        .name = intern_string(name), .index = index, .references = 1, .table = table};
    HASH_ADD_KEYPTR(hh, table->entries, entry->name, strlen(name), entry);
    return entry;
}

struct zone_entry *zone_entry_retain(struct zone_entry *entry) {
    if (entry)
        entry->references++;
    return entry;
}

void zone_entry_release(struct zone_entry *entry) {
    if (!entry || --entry->references)
        return;
    assert(!entry->class_count);
    PUSH(entry->table->free_indexes, entry->index);
    UNHASH(entry->table->entries, entry);
    intern_release(entry->name);
    free(entry);
}

void zone_table_release(struct zone_table *table) {
    assert(!table->entries);
    RELEASE(table->free_indexes);
}
