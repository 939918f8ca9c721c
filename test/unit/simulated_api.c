#include "simulated_api.h"
#include "support.h"

#include "controller/pool_decision.h"

static const struct kind_info *const kind_infos[STORED_KIND_COUNT] = {
    [STORED_NODES] = &kinds[KIND_NODE],
    [STORED_SHIFTS] = &kinds[KIND_SHIFT],
    [STORED_SLICES] = &kinds[KIND_SLICE],
    [STORED_DRAINS] = &pool_drain_kind,
    [STORED_PODS] = &workload_kinds[WORKLOAD_PODS],
    [STORED_BUDGETS] = &workload_kinds[WORKLOAD_BUDGETS],
    [STORED_DEPLOYMENTS] = &workload_kinds[WORKLOAD_DEPLOYMENTS],
};

json_object *simulated_get(const struct simulated_api *api, enum stored_kind kind,
                           const char *name) {
    return json_object_object_get(api->objects[kind], name);
}

json_object *simulated_list(const struct simulated_api *api, enum stored_kind kind) {
    json_object *list = json_object_new_array();
    json_object_object_foreach(api->objects[kind], name, object) {
        if (name)
            json_object_array_add(list, json_object_get(object));
    }
    return list;
}

static void queue_event(struct simulated_api *api, enum stored_kind kind, json_object *object,
                        bool is_deleted) {
    usec delay = random_under(4) ? 0 : random_under(MAX_WATCH_DELAY);
    if (api->cluster)
        PUSH(api->events[kind], (struct watch_event){.object = json_object_get(object),
                                                     .is_deleted = is_deleted,
                                                     .due_time = api->now + delay});
}

/* Returns a new object, which shares the unchanged values. */
static json_object *merge_json(json_object *target, json_object *patch) {
    if (!json_object_is_type(patch, json_type_object))
        return json_object_get(patch);
    json_object *result = json_object_new_object();
    if (json_object_is_type(target, json_type_object)) {
        json_object_object_foreach(target, key, value)
            json_object_object_add(result, key, json_object_get(value));
    }
    json_object_object_foreach(patch, key, value) {
        if (value)
            json_object_object_add(result, key,
                                   merge_json(json_object_object_get(result, key), value));
        else
            json_object_object_del(result, key);
    }
    return result;
}

static void remove_object(struct simulated_api *api, enum stored_kind kind, const char *name) {
    queue_event(api, kind, simulated_get(api, kind, name), true);
    json_object_object_del(api->objects[kind], name);
}

static void apply_patch(struct simulated_api *api, enum stored_kind kind, const char *name,
                        json_object *patch) {
    json_object *stored = simulated_get(api, kind, name);
    AUTO_JSON json_object *patched = merge_json(stored, patch);
    if (json_object_equal(stored, patched))
        return;
    AUTO_JSON json_object *metadata = json_object_new_object();
    api->last_version++;
    document_set_number(metadata, "metadata.resourceVersion", api->last_version);
    if (!json_object_equal(document_get(stored, "spec"), document_get(patched, "spec")))
        document_set_number(metadata, "metadata.generation",
                            document_get_number(stored, "metadata.generation") + 1);
    if (!stored) {
        document_set_string(metadata, "metadata.name", name);
        document_set_number(metadata, "metadata.uid", api->last_version);
        document_set_string(metadata, "metadata.creationTimestamp",
                            timestamp_to_string(api->now).text);
        if (kind_infos[kind]->namespaced)
            document_set_string(metadata, "metadata.namespace", "default");
    }
    json_object *object = merge_json(patched, metadata);
    json_object_object_add(api->objects[kind], name, object);
    queue_event(api, kind, object, false);
    if (kind == STORED_DRAINS && document_get(object, "metadata.deletionTimestamp") &&
        !document_get_length(document_get(object, "metadata.finalizers")))
        remove_object(api, kind, name);
}

void simulated_patch(struct simulated_api *api, enum stored_kind kind, const char *name,
                     const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    AUTO_FREE char *text = vformat_string(format, arguments);
    va_end(arguments);
    AUTO_JSON json_object *patch = json_tokener_parse(text);
    assert_non_null(patch);
    apply_patch(api, kind, name, patch);
}

static void mark_deleted(struct simulated_api *api, enum stored_kind kind, const char *name) {
    if (!document_get(simulated_get(api, kind, name), "metadata.deletionTimestamp"))
        simulated_patch(api, kind, name, "{'metadata': {'deletionTimestamp': '%s'}}",
                        timestamp_to_string(api->now).text);
}

void simulated_delete(struct simulated_api *api, enum stored_kind kind, const char *name) {
    json_object *object = simulated_get(api, kind, name);
    if (document_get_length(document_get(object, "metadata.finalizers")))
        mark_deleted(api, kind, name);
    else if (object)
        remove_object(api, kind, name);
}

static bool meets_precondition(json_object *stored, const struct api_write *write) {
    if (write->verb == WRITE_CREATE || !stored)
        return (write->verb == WRITE_CREATE) == !stored;
    if (write->verb == WRITE_EVICT)
        return strings_equal(document_get_string(write->body, "deleteOptions.preconditions.uid"),
                             document_get_string(stored, "metadata.uid"));
    const char *path =
        write->verb == WRITE_DELETE ? "preconditions.resourceVersion" : "metadata.resourceVersion";
    return strings_equal(document_get_string(write->body, path),
                         document_get_string(stored, "metadata.resourceVersion"));
}

static void apply_write(struct simulated_api *api, const struct pool_write *entry) {
    enum stored_kind kind = 0;
    AUTO_FREE char *kind_name = format_string("%.*s", (int)strcspn(entry->key, " "), entry->key);
    while (kind + 1 < STORED_KIND_COUNT && !strings_equal(kind_infos[kind]->name, kind_name))
        kind++;
    const char *name = strrchr(entry->key, kind_infos[kind]->namespaced ? '/' : ' ') + 1;
    json_object *stored = simulated_get(api, kind, name);
    if (!meets_precondition(stored, &entry->write))
        return;
    if (entry->write.verb == WRITE_DELETE)
        simulated_delete(api, kind, name);
    else if (entry->write.verb != WRITE_EVICT)
        apply_patch(api, kind, name, entry->write.body);
    else if (api->admit_eviction(api, stored))
        mark_deleted(api, kind, name);
}

static struct object_sink make_sink(struct simulated_api *api, enum stored_kind kind) {
    if (kind == STORED_DRAINS)
        return object_table_make_sink(&api->drains, &pool_drain_kind);
    if (kind < STORED_DRAINS)
        return feed_make_sink(api->cluster, (enum kind)(kind_infos[kind] - kinds));
    return api->workloads->sinks[kind_infos[kind] - workload_kinds];
}

static void deliver_events(struct simulated_api *api, usec time) {
    for (enum stored_kind kind = 0; kind < STORED_KIND_COUNT; kind++) {
        struct object_sink sink = make_sink(api, kind);
        uint32_t kept_count = 0;
        FOR_EACH(event, api->events[kind]) {
            if (kept_count || event->due_time > time) {
                api->events[kind].items[kept_count++] = *event;
                continue;
            }
            sink_feed_json(&sink, event->object, event->is_deleted);
            json_object_put(event->object);
        }
        api->events[kind].count = kept_count;
    }
    cluster_discard_changes(api->cluster);
}

void simulated_controller_start(struct simulated_api *api) {
    api->cluster = cluster_new(nullptr);
    api->drains = (struct object_table){.type = &pool_drain_entry_type};
    api->workloads = workloads_new((struct callback){});
    api->start_time = api->now;
    for (enum stored_kind kind = 0; kind < STORED_KIND_COUNT; kind++)
        FOR_EACH_STORED(object, api, kind)
            queue_event(api, kind, object, false);
    deliver_events(api, NEVER);
}

void simulated_controller_kill(struct simulated_api *api) {
    if (!api->cluster)
        return;
    deliver_events(api, NEVER);
    object_table_clear(&api->drains);
    workloads_free(TAKE(api->workloads));
    cluster_free(TAKE(api->cluster));
}

static struct selector_match match_nodes(const struct simulated_api *api, const char *label) {
    struct selector_match match = {.selector = (char *)label};
    FOR_EACH_STORED(node, api, STORED_NODES)
        if (json_object_object_get(document_get(node, "metadata.labels"), label))
            PUSH(match.node_names, copy_string(document_get_string(node, "metadata.name")));
    strings_sort(&match.node_names);
    return match;
}

unsigned simulated_controller_scan(struct simulated_api *api) {
    deliver_events(api, api->now);
    struct controller_model base = {.cluster = api->cluster, .now = api->now};
    shifts_select_active(api->cluster, (struct clock_reading){.wall = api->now}, &(shift_set){},
                         &base.active_shifts);
    FOR_EACH_ENTRY(pool_drain, drain, &api->drains)
        PUSH(base.selector_matches, match_nodes(api, drain->spec.node_selector));
    AUTO(pool_writes_release)
    pool_write_vector writes =
        pool_decide_writes(&(struct pool_model){.base = &base,
                                                .drains = &api->drains,
                                                .workloads = api->workloads,
                                                .host_name = api->host_name,
                                                .workloads_time = api->start_time,
                                                .lease = SIMULATED_LEASE});
    FOR_EACH(entry, writes)
        if (random_under(5))
            apply_write(api, entry);
    FOR_EACH(match, base.selector_matches)
        strings_release(&match->node_names);
    RELEASE(base.selector_matches);
    shifts_release(&base.active_shifts);
    return writes.count;
}

void simulated_api_open(struct simulated_api *api) {
    /* Pods record the real time at which they became ready, which must not be in the future. */
    *api = (struct simulated_api){.now = get_next_multiple(get_wall_time() + HOUR, HOUR)};
    FOR_EACH_IN(objects, api->objects, STORED_KIND_COUNT)
        *objects = json_object_new_object();
}

void simulated_api_close(struct simulated_api *api) {
    simulated_controller_kill(api);
    for (enum stored_kind kind = 0; kind < STORED_KIND_COUNT; kind++) {
        json_object_put(api->objects[kind]);
        RELEASE(api->events[kind]);
    }
}
