/* The outage that the controller is to publish. */
#pragma once

#include "cluster/cluster.h"

#define OUTAGE_SHIFT_NAME "detected-outage"
/* The value of the label zoneproxy.io/source on that ZoneShift. */
#define OUTAGE_SHIFT_SOURCE "outage"

enum outage_state {
    OUTAGE_NONE,
    OUTAGE_UNVERIFIED, /* the controller reaches too few nodes to confirm or renew it */
    OUTAGE_ACTIVE,
    OUTAGE_RECOVERING, /* the target answers, and its hold-down period has not ended */
};

struct outage_report {
    enum outage_state state;
    char *zone;          /* NULL for an outage of nodes */
    string_vector nodes; /* sorted */
    bool is_degraded;    /* `zone` loses packets, but is not unreachable */
    char *comment;       /* the evidence at the last change of the three members above */
    const char *warning; /* why a reported outage is not published, or NULL */
};

/* The ZoneShift that a controller has published, or NULL. It may have expired. */
static inline const struct shift *outage_find_shift(const struct cluster *cluster) {
    const struct shift *shift = cluster_find(cluster, KIND_SHIFT, OUTAGE_SHIFT_NAME);
    return shift && strings_equal(shift->source, OUTAGE_SHIFT_SOURCE) ? shift : nullptr;
}

/* The same, unless it has expired at the wall time `now`. */
static inline const struct shift *outage_find_unexpired_shift(const struct cluster *cluster,
                                                              usec now) {
    const struct shift *shift = outage_find_shift(cluster);
    return shift && shift->expires > now ? shift : nullptr;
}
