/* Shifts that an operator has started on this node alone. They are ZoneShift objects in a file of
 * the state directory: {"version": 1, "shifts": [...]}. */
#pragma once

#include "decode/feed.h"

struct local_shifts {
    struct cluster *cluster;
    char *directory, *path;
    json_object *shifts;  /* an array */
    bool is_file_invalid; /* the next save renames it instead of overwriting it */
};

void local_shifts_open(struct local_shifts *local, struct cluster *cluster, const char *directory);
void local_shifts_close(struct local_shifts *local);
json_object *local_shifts_find(const struct local_shifts *local, const char *name);
/* Stores `object` as `name`, or deletes `name` if `object` is NULL. On failure, nothing changes. */
int local_shifts_put(struct local_shifts *local, const char *name, json_object *object,
                     struct error *error);
