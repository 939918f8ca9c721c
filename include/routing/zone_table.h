/* Gives each zone in use a small index, which selects its range of slots in the backend maps. */
#pragma once

#include "base/memory.h"

/* Endpoints in further zones share the bucket of those without a zone. */
constexpr int ZONE_LIMIT = 1022;

struct zone_entry {
    const char *name; /* interned */
    uint32_t index;
    uint32_t references;
    uint32_t class_count; /* 0 once no plan has an endpoint in it */
    struct zone_table *table;
    UT_hash_handle hh;
};

struct zone_table {
    struct zone_entry *entries;
    VECTOR(uint32_t) free_indexes;
};

/* Returns a new reference, or NULL if the table is full. */
struct zone_entry *zone_table_acquire(struct zone_table *table, const char *name);
/* These two accept NULL. */
struct zone_entry *zone_entry_retain(struct zone_entry *entry);
void zone_entry_release(struct zone_entry *entry);
/* All references must have been released. */
void zone_table_release(struct zone_table *table);
