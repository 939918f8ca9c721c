#include "cluster/cluster.h"

constexpr usec JITTER_PER_NODE = 5 * MILLISECOND;
constexpr uint32_t MAX_DEPARTURE_COUNT = 4096;

struct cluster *cluster_new(const char *node_name) {
    struct cluster *cluster = NEW(struct cluster);
    cluster->self = node_acquire(cluster, node_name);
    cluster->started_at = get_wall_time();
    return cluster;
}

void cluster_clear(struct cluster *cluster) {
    for (enum kind kind = 0; kind < KIND_COUNT; kind++)
        FOR_EACH_HASHED(object, cluster->objects[kind])
            cluster_remove(cluster, kind, object->key);
    if (cluster->self) {
        node_info_clear(cluster, &cluster->self->info);
        cluster->self->has_info = false;
    }
    cluster_discard_changes(cluster);
}

void cluster_free(struct cluster *cluster) {
    if (!cluster)
        return;
    cluster->changed = (struct callback){};
    cluster_clear(cluster);
    node_release(cluster, cluster->self);
    RELEASE(cluster->free_service_ids);
    free(cluster);
}

static void count_change(struct cluster *cluster, enum kind kind) {
    cluster->pending_changes.object_counts[kind]++;
    cluster->total_changes[kind]++;
    if (kind == KIND_NODE)
        cluster->nodes_version++;
    callback_run(cluster->changed);
}

static struct service_change *record_service_change(struct cluster *cluster,
                                                    struct service *service) {
    struct cluster_changes *changes = &cluster->pending_changes;
    if (!service->change_index) {
        PUSH(changes->services, (struct service_change){.service = service});
        service->change_index = changes->services.count;
    }
    return &changes->services.items[service->change_index - 1];
}

static struct service *find_or_add_service(struct cluster *cluster, const char *key) {
    struct service *service = cluster_find(cluster, KIND_SERVICE, key);
    if (service)
        return service;
    service = object_insert(cluster, KIND_SERVICE, key, &(struct service){}, sizeof(*service));
    if (cluster->free_service_ids.count)
        service->id = cluster->free_service_ids.items[--cluster->free_service_ids.count];
    else
        service->id = cluster->service_id_count++;
    return service;
}

static void replace_spec(struct cluster *cluster, struct service *service,
                         struct service_spec *spec) {
    if (!service->spec && !spec)
        return;
    service_spec_free(service->spec);
    service->spec = spec;
    service->object.epoch = cluster->epochs[KIND_SERVICE];
    record_service_change(cluster, service)->spec_changed = true;
    count_change(cluster, KIND_SERVICE);
}

void cluster_put_service(struct cluster *cluster, const char *key, struct service_spec *spec) {
    addresses_sort_unique(&spec->external_ips);
    addresses_sort_unique(&spec->balancer_ips);
    replace_spec(cluster, find_or_add_service(cluster, key), spec);
}

/* `replacement` is the next version of `slice`, or NULL. */
static void record_departures(struct cluster_changes *changes, const struct slice *slice,
                              const struct slice *replacement) {
    FOR_EACH(endpoint, slice->endpoints) {
        const struct node *node = endpoint->attributes->node;
        if (!node || (replacement && SEARCH(replacement->endpoints, endpoint, compare_endpoints)))
            continue;
        FOR_EACH(port, slice->ports) {
            if (changes->departures.count == MAX_DEPARTURE_COUNT)
                return;
            PUSH(changes->departures,
                 (struct departure){.backend = {.address = endpoint->address,
                                                .port = port->number,
                                                .protocol = port->protocol},
                                    .node_name = copy_string(node->object.key)});
        }
    }
}

static void remove_slice(struct cluster *cluster, struct slice *slice,
                         const struct slice *replacement) {
    record_departures(&cluster->pending_changes, slice, replacement);
    record_service_change(cluster, slice->service);
    LL_DELETE(slice->service->slices, slice);
    slice_clear(cluster, slice);
    object_delete(cluster, KIND_SLICE, &slice->object);
}

void cluster_put_slice(struct cluster *cluster, const char *key, const char *service_key,
                       struct slice *slice) {
    struct slice *previous = cluster_find(cluster, KIND_SLICE, key);
    if (slice->triggered_at > cluster->started_at &&
        (!previous || previous->triggered_at != slice->triggered_at))
        PUSH(cluster->pending_changes.triggers,
             (struct trigger){.family = slice->family, .time = slice->triggered_at});
    if (previous)
        remove_slice(cluster, previous, slice);
    slice = object_insert(cluster, KIND_SLICE, key, slice, sizeof(*slice));
    SORT(slice->ports, compare_ports);
    slice->change_generation = cluster->pending_changes.generation;
    slice->service = find_or_add_service(cluster, service_key);
    LL_PREPEND(slice->service->slices, slice);
    record_service_change(cluster, slice->service);
    count_change(cluster, KIND_SLICE);
}

static void record_node_change(struct cluster *cluster, const struct node *node) {
    PUSH(cluster->pending_changes.node_names, copy_string(node->object.key));
}

static void replace_node_info(struct cluster *cluster, struct node *node, struct node_info *info) {
    bool is_self = node == cluster->self;
    bool zone_changed = node->info.zone != info->zone && (is_self || node->zoneless_attribute_sets);
    node_info_clear(cluster, &node->info);
    node->info = *info;
    record_node_change(cluster, node);
    cluster->pending_changes.node_zones_changed |= zone_changed;
    cluster->pending_changes.self_changed |= is_self;
    count_change(cluster, KIND_NODE);
}

void cluster_put_node(struct cluster *cluster, const char *name, struct node_info *info) {
    struct node *node = node_acquire(cluster, name);
    bool is_unchanged = node->is_listed && node_info_equal(&node->info, info);
    if (node->is_listed)
        node_release(cluster, node);
    node->is_listed = node->has_info = true;
    node->object.epoch = cluster->epochs[KIND_NODE];
    if (is_unchanged) {
        node_info_clear(cluster, &node->info);
        node->info = *info;
    } else {
        replace_node_info(cluster, node, info);
    }
}

/* A deleted Node keeps its zone and addresses for as long as endpoints name it. */
static void remove_node(struct cluster *cluster, struct node *node) {
    if (!node->is_listed)
        return;
    record_node_change(cluster, node);
    node->is_listed = false;
    node->info.is_being_deleted = true;
    cluster->pending_changes.self_changed |= node == cluster->self;
    node_release(cluster, node);
    count_change(cluster, KIND_NODE);
}

void cluster_put_service_cidr(struct cluster *cluster, const char *name, cidr_vector *cidrs) {
    cluster_remove(cluster, KIND_SERVICE_CIDR, name);
    struct service_cidr range = {.cidrs = *cidrs};
    object_insert(cluster, KIND_SERVICE_CIDR, name, &range, sizeof(range));
    count_change(cluster, KIND_SERVICE_CIDR);
}

static enum shift_origin get_shift_origin(const char *name) {
    if (strncmp(name, LOCAL_SHIFT_PREFIX, strlen(LOCAL_SHIFT_PREFIX)) == 0)
        return FROM_THIS_NODE;
    return strings_equal(name, DETECTED_SHIFT_NAME) ? FROM_DETECTOR : FROM_CLUSTER;
}

void cluster_put_shift(struct cluster *cluster, const char *name, struct shift *shift) {
    shift->origin = get_shift_origin(name);
    cluster_remove(cluster, KIND_SHIFT, name);
    object_insert(cluster, KIND_SHIFT, name, shift, sizeof(*shift));
    count_change(cluster, KIND_SHIFT);
}

static void remove_object(struct cluster *cluster, enum kind kind, struct object *object) {
    switch (kind) {
    case KIND_SERVICE:
        replace_spec(cluster, (struct service *)object, nullptr);
        return;
    case KIND_NODE:
        remove_node(cluster, (struct node *)object);
        return;
    case KIND_SLICE:
        remove_slice(cluster, (struct slice *)object, nullptr);
        break;
    case KIND_SERVICE_CIDR:
        RELEASE(((struct service_cidr *)object)->cidrs);
        object_delete(cluster, kind, object);
        break;
    default:
        shift_clear(cluster, (struct shift *)object);
        object_delete(cluster, kind, object);
    }
    count_change(cluster, kind);
}

void cluster_remove(struct cluster *cluster, enum kind kind, const char *key) {
    struct object *object = cluster_find(cluster, kind, key);
    if (object)
        remove_object(cluster, kind, object);
}

void cluster_begin_list(struct cluster *cluster, enum kind kind) {
    cluster->epochs[kind]++;
}

void cluster_keep(struct cluster *cluster, enum kind kind, const char *key) {
    struct object *object = cluster_find(cluster, kind, key);
    if (object)
        object->epoch = cluster->epochs[kind];
}

/* This node has a watch of its own, and its own shifts are in no list. */
static bool is_exempt_from_lists(const struct cluster *cluster, enum kind kind,
                                 const struct object *object) {
    return (const void *)object == cluster->self ||
           (kind == KIND_SHIFT && ((const struct shift *)object)->origin != FROM_CLUSTER);
}

void cluster_end_list(struct cluster *cluster, enum kind kind) {
    FOR_EACH_HASHED(object, cluster->objects[kind])
        if (object->epoch != cluster->epochs[kind] && !is_exempt_from_lists(cluster, kind, object))
            remove_object(cluster, kind, object);
}

void cluster_end_list_of_slices(struct cluster *cluster, const char *service_key) {
    struct service *service = cluster_find(cluster, KIND_SERVICE, service_key);
    struct slice *slice, *next;
    LL_FOREACH_SAFE(service ? service->slices : nullptr, slice, next)
        if (slice->object.epoch != cluster->epochs[KIND_SLICE])
            remove_object(cluster, KIND_SLICE, &slice->object);
}

struct cluster_changes cluster_take_changes(struct cluster *cluster) {
    struct cluster_changes changes = cluster->pending_changes;
    cluster->pending_changes = (struct cluster_changes){.generation = changes.generation + 1};
    FOR_EACH(change, changes.services)
        change->service->change_index = 0;
    return changes;
}

void cluster_release_changes(struct cluster *cluster, struct cluster_changes *changes) {
    assert(changes->generation + 1 == cluster->pending_changes.generation);
    FOR_EACH(change, changes->services) {
        struct service *service = change->service;
        if (service->spec || service->slices || service->change_index)
            continue;
        PUSH(cluster->free_service_ids, service->id);
        object_delete(cluster, KIND_SERVICE, &service->object);
    }
    RELEASE(changes->services);
    RELEASE(changes->triggers);
    FOR_EACH(departure, changes->departures)
        free(departure->node_name);
    RELEASE(changes->departures);
    strings_release(&changes->node_names);
}

void cluster_discard_changes(struct cluster *cluster) {
    struct cluster_changes changes = cluster_take_changes(cluster);
    cluster_release_changes(cluster, &changes);
}

unsigned cluster_count_nodes(const struct cluster *cluster) {
    return HASH_COUNT(cluster->objects[KIND_NODE]);
}

const struct zone *cluster_get_endpoint_zone(const struct cluster *cluster,
                                             const struct endpoint_attributes *attributes) {
    const struct zone *zone = attributes_get_zone(attributes);
    if (zone || !attributes->node)
        return zone;
    const struct node *node = cluster_find(cluster, KIND_NODE, attributes->node->object.key);
    return node ? node->info.zone : nullptr;
}

const char *cluster_get_node_version(const struct cluster *cluster, const char *name) {
    const struct node *node = cluster_find(cluster, KIND_NODE, name);
    return node && !string_is_empty(node->info.version) ? node->info.version : "0";
}

usec cluster_get_request_jitter(const struct cluster *cluster) {
    return get_random_below(cluster_count_nodes(cluster) * JITTER_PER_NODE);
}
