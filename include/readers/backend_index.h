/* The set of Services that Ingresses and routes name as backends. */
#pragma once

#include "base/multimap.h"
#include "decode/object_table.h"

struct backend_index {
    struct callback changed; /* called when a Service has entered or left the set */
    bool is_quiet;           /* does not log undecodable objects */
    struct multimap routes_by_backend;
};

bool backend_index_contains(const struct backend_index *index, const char *service_key);
/* A table for the objects of one kind. The index holds no memory once all of its tables are
 * cleared. */
struct object_table backend_index_make_table(struct backend_index *index);
