/* The slices of headless Services, in a model of their own. The agent reads them only during a
 * shift, to find the marked endpoints that clients reach through DNS. */
#pragma once

#include "kube/reflector.h"

struct headless_slices {
    struct cluster *cluster;
    struct reflector reflector;
    struct timer start_timer, discard_timer;
};

/* Lists after `delay`, then watches. `listed` runs after each list. */
struct headless_slices *headless_slices_new(struct api *api, const char *node_name, usec delay,
                                            struct callback listed);
/* Accepts NULL. */
void headless_slices_free(struct headless_slices *slices);
