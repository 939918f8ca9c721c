/* Stores the objects of a kind that is not part of the cluster model. */
#pragma once

#include "decode/sink.h"

/* An entry starts with a struct object. Each update of an object allocates a new entry. */
struct entry_type {
    size_t size;
    /* Fills a zeroed entry. `previous` is the one that it replaces, or NULL. */
    void (*fill)(void *context, void *entry, const void *previous,
                 const struct object_change *change);
    void (*clear)(void *context, void *entry);
};

/* The caller sets the first four members, and zeroes the others. */
struct object_table {
    const struct entry_type *type;
    void *context;
    struct callback changed; /* optional */
    bool is_quiet;           /* logs no undecodable object */

    struct object *entries;
    uint32_t epoch;
};

#define FOR_EACH_ENTRY(type, item, table)                                                          \
    for (const struct type *item = (const struct type *)(table)->entries; item;                    \
         item = item->object.hh.next)

/* An undecodable object keeps its last entry. */
struct object_sink object_table_make_sink(struct object_table *table, const struct kind_info *info);
const void *object_table_find(const struct object_table *table, const char *key);
void object_table_clear(struct object_table *table);
