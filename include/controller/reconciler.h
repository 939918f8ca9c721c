/* A reconciler compares objects with their desired state, one key at a time. Its functions are
 * pure: they read the model and return values. To add one, define it in a file of its own and list
 * it in reconcilers.c. */
#pragma once

#include "controller/model.h"
#include "kube/api_write.h"
#include "kube/work_queue.h"

struct reconciler {
    const char *name; /* for metric labels */
    /* Appends the keys to check. Called for each scan. */
    void (*list_keys)(const struct controller_model *model, string_vector *keys);
    /* Returns false if `key` needs no write, for example because its object no longer exists.
     * Called to decide whether to queue `key`, and again immediately before each attempt. */
    bool (*build_write)(const struct controller_model *model, const char *key,
                        struct api_write *write);
    /* Optional: the minimum time between two writes, in place of the default rate limit. */
    usec (*get_write_interval)(const struct controller_model *model);
    unsigned burst; /* optional: with `get_write_interval`, the writes that need not wait for it */
    /* Optional: the order of the keys that need a write. */
    enum work_priority (*get_priority)(const struct controller_model *model, const char *key);
    /* Optional: a condition that no write can fix, or NULL. It is logged once and then freed. */
    char *(*build_warning)(const struct controller_model *model);
};

/* An implementation of `list_keys`. */
void list_shift_keys(const struct controller_model *model, string_vector *keys);
/* Makes the merge patch `patch` of a ZoneShift remove its amount, which makes it a full shift. */
void clear_shift_amount(json_object *patch);
