#include "marking/slice_marker.h"

static bool is_route_backend(const void *readers, const char *service_key) {
    return slice_readers_have_backend(readers, service_key);
}

struct mark_settings build_mark_settings(enum marking_state state, enum slice_scope scope,
                                         const struct slice_readers *readers) {
    static const struct health all_reachable;
    return (struct mark_settings){.health = &all_reachable,
                                  .state = state,
                                  .all_services_reason =
                                      scope == SLICE_SCOPE_ALL
                                          ? "--slice-scope is all"
                                          : slice_readers_get_all_services_reason(readers),
                                  .backends_version = slice_readers_get_version(readers),
                                  .is_route_backend = is_route_backend,
                                  .context = readers};
}

struct slice_marker *slice_marker_open(struct api *api, const struct cluster *cluster,
                                       enum slice_scope scope, struct callback changed) {
    struct slice_marker *marker = NEW(struct slice_marker);
    *marker = (struct slice_marker){.cluster = cluster,
                                    .scope = scope,
                                    .readers = slice_readers_open(api, false, changed),
                                    .known_state = MARKING_STARTING};
    policy_probe_open(&marker->probe, api, cluster, changed);
    return marker;
}

/* The first full shift waits for a new probe, because the policy may just have been applied or
 * deleted.
 */
static void refresh_probe(struct slice_marker *marker, const struct marker_inputs *inputs) {
    if (inputs->list_state != LISTS_SYNCED || marker->scope == SLICE_SCOPE_NONE)
        return;
    bool has_shifts = shifts_need_marks(inputs->shifts);
    if (!marker->has_probed || (has_shifts && !marker->had_shifts))
        policy_probe_refresh(&marker->probe);
    marker->has_probed = true;
    marker->had_shifts = has_shifts;
}

static enum marking_state get_state(const struct slice_marker *marker, enum list_state list_state) {
    if (list_state == LISTS_PENDING || !slice_readers_have_synced(marker->readers))
        return MARKING_STARTING;
    if (marker->scope == SLICE_SCOPE_NONE)
        return MARKING_DISABLED;
    if (list_state == LISTS_FORBIDDEN)
        return MARKING_FORBIDDEN;
    return marker->probe.is_current ? marker->probe.result : MARKING_STARTING;
}

static void log_state(enum marking_state state) {
    if (state == MARKING_EFFECTIVE)
        log_info("the slice policy has its effect, so shifts mark EndpointSlices");
    else if (state == MARKING_NO_POLICY)
        log_warning("shifts cannot mark EndpointSlices: deploy/slice-policy.yaml is not applied, "
                    "or has no effect");
    else if (state == MARKING_FORBIDDEN)
        log_warning("shifts cannot mark EndpointSlices: the API server denies it; see "
                    "deploy/controller-rbac.yaml");
}

/* So that the outage still counts while a manual shift overrides it, as it does on the agents. */
static void update_health(struct health *health, const struct cluster *cluster,
                          const struct shift *outage) {
    FOR_EACH_HASHED(entry, health->nodes) {
        const struct node *node = cluster_find(cluster, KIND_NODE, entry->name);
        if (!outage || !node || !shift_covers(outage, node, node->info.zone))
            health_remove_node(health, entry);
    }
    if (outage)
        FOR_EACH_OBJECT(node, node, cluster, KIND_NODE)
            if (shift_covers(outage, node, node->info.zone))
                health_set_node(health, node->object.key, NODE_UNREACHABLE, false);
}

void slice_marker_update(struct slice_marker *marker, const struct marker_inputs *inputs) {
    refresh_probe(marker, inputs);
    enum marking_state state = get_state(marker, inputs->list_state);
    if (state != MARKING_STARTING && state != marker->known_state) {
        marker->known_state = state;
        log_state(state);
    }
    struct mark_settings settings = build_mark_settings(state, marker->scope, marker->readers);
    if (!settings.all_services_reason && inputs->has_other_proxy &&
        shifts_need_marks(inputs->shifts))
        settings.all_services_reason = "a node runs another proxy";
    update_health(&marker->health, marker->cluster, inputs->outage);
    settings.health = &marker->health;
    settings.outage = inputs->outage;
    mark_table_update(&marker->table, marker->cluster, inputs->changes, inputs->shifts, &settings);
}

void slice_marker_free(struct slice_marker *marker) {
    if (!marker)
        return;
    mark_table_release(&marker->table);
    health_release(&marker->health);
    policy_probe_close(&marker->probe);
    slice_readers_free(marker->readers);
    free(marker);
}
