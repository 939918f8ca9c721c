#include "agent/api_source.h"

constexpr usec OPTIONAL_KIND_TIMEOUT = 5 * SECOND;
constexpr usec RESPONSE_TIMEOUT = 2 * SECOND;

static void on_optional_kind_timeout(void *context) {
    struct api_source *source = context;
    source->has_optional_kind_timed_out = true;
    callback_run(source->progressed);
}

bool api_source_has_lists(const struct api_source *source) {
    return source->reflectors[KIND_SERVICE].has_synced && source->reflectors[KIND_SLICE].has_synced;
}

static bool is_server_down(struct api_source *source) {
    usec idle_time = get_monotonic_time() - source->api.last_receive_time;
    timer_start_within(&source->poll_timer, RESPONSE_TIMEOUT / 10);
    return source->reflectors[KIND_SERVICE].is_failing ||
           source->reflectors[KIND_SLICE].is_failing || idle_time >= RESPONSE_TIMEOUT;
}

bool api_source_is_ready(struct api_source *source, bool needs_nodes) {
    if (!api_source_has_lists(source))
        return source->restored && is_server_down(source);
    timer_stop(&source->poll_timer);
    bool has_synced = !needs_nodes || source->node_cache.has_listed;
    if (!has_synced)
        node_cache_list(&source->node_cache, true);
    FOR_EACH_IN(reflector, source->reflectors, KIND_COUNT)
        has_synced &= reflector->has_synced;
    if (!has_synced && !source->has_optional_kind_timed_out)
        timer_start_within(&source->optional_kind_timer, OPTIONAL_KIND_TIMEOUT);
    return has_synced || source->has_optional_kind_timed_out;
}

int api_source_open(struct api_source *source, struct cluster *cluster, struct health *health,
                    const struct kubeconfig_request *request, struct callback progressed,
                    struct error *error) {
    static const char *const if_absent[KIND_COUNT] = {
        [KIND_NODE] = "without its Node the agent knows neither its zone nor its addresses; apply "
                      "deploy/rbac.yaml",
        [KIND_SERVICE_CIDR] = "unused Service addresses are not dropped",
        [KIND_SHIFT] = "serving as a plain proxy, without zone shifts, until deploy/crd.yaml and "
                       "deploy/rbac.yaml are applied"};
    *source = (struct api_source){.progressed = progressed};
    int result = api_open(&source->api, request, error);
    if (result < 0)
        return result;
    source->self_query =
        format_string("fieldSelector=metadata.name%%3D%s", cluster->self->object.key);
    timer_open(&source->optional_kind_timer, on_optional_kind_timeout, source);
    node_cache_open(&source->node_cache, &source->api, cluster);
    event_poster_open(&source->events, &source->api, cluster);
    source->node_cache.list_ended = progressed;
    for (enum kind kind = 0; kind < KIND_COUNT; kind++) {
        source->reflectors[kind] = (struct reflector){
            .listing = {.api = &source->api,
                        .cluster = cluster,
                        .kind = kind,
                        .query = kind == KIND_NODE ? source->self_query : nullptr,
                        .partial = kind == KIND_NODE},
            .if_absent = if_absent[kind],
            .synced_changed = progressed};
        source->snapshot.state.versions[kind] = &source->reflectors[kind].version;
    }
    source->snapshot.state.cluster = cluster;
    source->snapshot.state.health = health;
    source->snapshot.fd = source->snapshot.lock = -1;
    timer_open(&source->poll_timer, progressed.function, progressed.context);
    return 0;
}

void api_source_start(struct api_source *source, const char *runtime_directory, bool may_restore,
                      uint64_t ruleset_id) {
    snapshot_open(&source->snapshot, runtime_directory, source->api.credentials.config.server);
    source->restored = may_restore && snapshot_restore(&source->snapshot, ruleset_id);
    /* With the snapshot's versions, a stale server cannot roll the rules back. */
    FOR_EACH_IN(reflector, source->reflectors, KIND_COUNT)
        reflector_start(reflector);
}

void api_source_close(struct api_source *source) {
    FOR_EACH_IN(reflector, source->reflectors, KIND_COUNT)
        reflector_stop(reflector);
    node_cache_close(&source->node_cache);
    event_poster_close(&source->events);
    snapshot_close(&source->snapshot);
    timer_close(&source->poll_timer);
    timer_close(&source->optional_kind_timer);
    api_close(&source->api);
    free(source->self_query);
}
