/* Collects what the marks depend on, and keeps the table of plans current. It runs while the
 * controller leads. */
#pragma once

#include "marking/mark_table.h"
#include "marking/policy_probe.h"
#include "readers/slice_readers.h"

enum list_state { LISTS_PENDING, LISTS_SYNCED, LISTS_FORBIDDEN };

struct marker_inputs {
    const shift_set *shifts;
    const struct shift *outage; /* covers the unreachable nodes, active or not; or NULL */
    const struct cluster_changes *changes; /* all since the last update */
    enum list_state list_state;            /* of the Services and the slices */
    bool has_other_proxy;
};

struct slice_marker {
    const struct cluster *cluster;
    enum slice_scope scope;
    struct slice_readers *readers;
    struct policy_probe probe;
    bool has_probed, had_shifts;
    enum marking_state known_state; /* the last one that was not MARKING_STARTING */
    struct health health;
    struct mark_table table;
};

struct slice_marker *slice_marker_open(struct api *api, const struct cluster *cluster,
                                       enum slice_scope scope, struct callback changed);
void slice_marker_update(struct slice_marker *marker, const struct marker_inputs *inputs);
/* Accepts NULL. */
void slice_marker_free(struct slice_marker *marker);
/* For `shift plan` too. Borrows `readers`. */
struct mark_settings build_mark_settings(enum marking_state state, enum slice_scope scope,
                                         const struct slice_readers *readers);
