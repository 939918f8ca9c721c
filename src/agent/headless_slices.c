#include "agent/headless_slices.h"

#define HEADLESS_QUERY "labelSelector=service.kubernetes.io/headless"

static void start_reflector(void *reflector) {
    reflector_start(reflector);
}

static void discard_changes(void *cluster) {
    cluster_discard_changes(cluster);
}

/* No sync takes this model's changes, which would accumulate. */
static void on_changed(void *context) {
    struct headless_slices *slices = context;
    timer_start_within(&slices->discard_timer, SECOND);
}

struct headless_slices *headless_slices_new(struct api *api, const char *node_name, usec delay,
                                            struct callback listed) {
    struct headless_slices *slices = NEW(struct headless_slices);
    slices->cluster = cluster_new(node_name);
    slices->cluster->keeps_headless = true;
    slices->cluster->changed = (struct callback){.function = on_changed, .context = slices};
    slices->reflector = (struct reflector){.listing = {.api = api,
                                                       .cluster = slices->cluster,
                                                       .kind = KIND_SLICE,
                                                       .query = HEADLESS_QUERY},
                                           .is_quiet = true,
                                           .synced_changed = listed};
    timer_open(&slices->discard_timer, discard_changes, slices->cluster);
    timer_open(&slices->start_timer, start_reflector, &slices->reflector);
    timer_start_after(&slices->start_timer, delay);
    return slices;
}

void headless_slices_free(struct headless_slices *slices) {
    if (!slices)
        return;
    reflector_stop(&slices->reflector);
    timer_close(&slices->start_timer);
    timer_close(&slices->discard_timer);
    cluster_free(slices->cluster);
    free(slices);
}
