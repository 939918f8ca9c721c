/* What an agent reports about its TCP connects during one shift, and the JSON form of that. */
#pragma once

#include "base/document.h"

enum connect_window {
    WINDOW_BEFORE, /* the minute before the agent first saw the shift */
    WINDOW_SHORT,  /* the last 5 to 10 s since then */
    WINDOW_LONG,   /* the last minute since then */
    WINDOW_COUNT,
};

/* Estimates: a sample's weight is the number of connects that it represents. */
struct connect_counts {
    int64_t total;
    int64_t failed;   /* to nodes outside the shift's target */
    int64_t variance; /* of `failed`: the sum of the squared weights of its samples */
};

struct shift_connects {
    struct connect_counts windows[WINDOW_COUNT];
    /* These two cover the Service ports that have a ready endpoint in the target. */
    int64_t ejected_count; /* of endpoints outside the target */
    int64_t failing_count; /* of frontends that were healthy, and now fail every connect */
};

void connect_counts_add(struct connect_counts *sum, struct connect_counts counts);
json_object *shift_connects_to_json(const struct shift_connects *connects);
/* Accepts any value. A missing count is 0, and the others are limited to consistent values that
 * cannot overflow a sum over all nodes. */
struct shift_connects shift_connects_from_json(json_object *value);
