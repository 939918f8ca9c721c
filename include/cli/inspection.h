/* One run of status, explain or events. */
#pragma once

#include "cli/shift.h"

struct view_style {
    bool is_json, watches;
};

struct inspect_options {
    struct shift_options options; /* only those of the connection */
    struct view_style style;
    const char *target, *node_name; /* of explain */
    usec since;                     /* of events; 0 if it was not given */
};

struct view {
    /* Returns NULL on failure. */
    json_object *(*fetch)(void *context, struct error *error);
    void (*print)(void *context, json_object *result);
    void *context;
};

/* Fetches and prints, once or until the output is closed. Returns the exit status. */
int view_show(const struct view *view, struct view_style style);
