#include "routing/spread.h"

#include <math.h>

/* The classes of one zone. */
struct zone_run {
    size_t end;
    double endpoint_share, node_share;
};

static struct zone_run summarize_zone(const struct endpoint_class *classes, size_t count,
                                      size_t start, const double *shares,
                                      const struct node_distribution *nodes) {
    struct zone_run run = {.end = start,
                           .node_share = node_distribution_get_share(nodes, classes[start].zone)};
    for (; run.end < count && classes[run.end].zone == classes[start].zone; run.end++)
        run.endpoint_share += shares[run.end];
    return run;
}

static double get_surplus(struct zone_run run) {
    return fmax(0, run.endpoint_share - run.node_share);
}

/* A node keeps as much in its zone as that zone's endpoints can take from all of its nodes. The
 * rest goes to the zones that have more of the endpoints than of the nodes, by that surplus. So
 * every endpoint gets the same load, and no smaller part can cross zones. */
static void prefer_own_zone(const struct endpoint_class *classes, size_t count,
                            const struct node_distribution *nodes, double *shares) {
    double local_share = 0, total_surplus = 0;
    for (size_t start = 0; start < count;) {
        struct zone_run run = summarize_zone(classes, count, start, shares, nodes);
        if (classes[start].zone == nodes->own_zone)
            local_share = fmin(1, run.endpoint_share / run.node_share);
        else
            total_surplus += get_surplus(run);
        start = run.end;
    }
    /* Without a surplus, only rounding errors can have made `local_share` less than 1. */
    if (total_surplus <= 0)
        local_share = 1;
    for (size_t start = 0; start < count;) {
        struct zone_run run = summarize_zone(classes, count, start, shares, nodes);
        double zone_share = local_share;
        if (classes[start].zone != nodes->own_zone)
            zone_share = local_share < 1 ? (1 - local_share) * get_surplus(run) / total_surplus : 0;
        for (; start < run.end; start++)
            if (shares[start] > 0)
                shares[start] *= zone_share / run.endpoint_share;
    }
}

void spread_connections(const struct endpoint_class *classes, size_t count,
                        const struct node_distribution *nodes, double *shares) {
    double total_weight = 0;
    FOR_EACH_IN(weight, shares, count)
        total_weight += *weight;
    assert(total_weight > 0);
    FOR_EACH_IN(share, shares, count)
        *share /= total_weight;
    if (class_is_zone_aware(&classes[0], nodes))
        prefer_own_zone(classes, count, nodes, shares);
}
