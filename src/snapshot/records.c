/* A record is its length, its type and its fields in their in-memory representation. Mostly one
 * function serves both directions, so the two cannot disagree. */
#include "snapshot/records.h"

#include "base/intern.h"

constexpr size_t FLUSH_SIZE = 32 << 10;

enum record_type { RECORD_SERVICE, RECORD_NODE, RECORD_RANGES, RECORD_SHIFTS, RECORD_VERSIONS };

struct stream {
    struct cluster *cluster;
    struct health *health;
    byte_vector *output;                   /* NULL when reading */
    const struct cluster_changes *changes; /* NULL when writing everything */
    const char *cursor, *end;
    bool is_corrupt;
};

static void transfer_bytes(struct stream *stream, void *field, size_t size) {
    if (stream->output) {
        APPEND(*stream->output, (const char *)field, size);
    } else if ((size_t)(stream->end - stream->cursor) < size) {
        stream->is_corrupt = true;
        memset(field, 0, size);
    } else {
        memcpy(field, stream->cursor, size);
        stream->cursor += size;
    }
}

#define TRANSFER(stream, field) transfer_bytes(stream, &(field), sizeof(field))

/* Numbers that are read lie in [0, limit]. */
static int64_t transfer_number(struct stream *stream, int64_t number, int64_t limit) {
    TRANSFER(stream, number);
    stream->is_corrupt |= number < 0 || number > limit;
    return stream->is_corrupt ? 0 : number;
}

static bool transfer_flag(struct stream *stream, bool flag) {
    char byte = flag;
    TRANSFER(stream, byte);
    return byte;
}

static size_t transfer_count(struct stream *stream, size_t count) {
    return (size_t)transfer_number(stream, (int64_t)count,
                                   stream->output ? INT64_MAX : stream->end - stream->cursor);
}

/* When reading, the result points into the input buffer. */
static const char *transfer_string(struct stream *stream, const char *text) {
    if (stream->output) {
        text = string_or_default(text, "");
        APPEND(*stream->output, text, strlen(text) + 1);
        return text;
    }
    const char *end = memchr(stream->cursor, '\0', (size_t)(stream->end - stream->cursor));
    stream->is_corrupt |= !end;
    text = end ? stream->cursor : "";
    stream->cursor = end ? end + 1 : stream->end;
    return text;
}

static void transfer_owned_string(struct stream *stream, char **text) {
    const char *transferred = transfer_string(stream, *text);
    if (!stream->output)
        replace_string(text, copy_string(transferred));
}

static void transfer_zone(struct stream *stream, struct zone **zone) {
    const char *name = transfer_string(stream, *zone ? (*zone)->name : nullptr);
    if (!stream->output)
        *zone = zone_acquire(stream->cluster, name);
}

/* Transfers the length, and when reading allocates that many zeroed items. */
#define TRANSFER_LENGTH(stream, vector)                                                            \
    do {                                                                                           \
        (vector).count = transfer_count(stream, (vector).count);                                   \
        if (!(stream)->output && (vector).count) {                                                 \
            (vector).capacity = (vector).count;                                                    \
            (vector).items = allocate_zeroed((vector).count, sizeof(*(vector).items));             \
        }                                                                                          \
    } while (false)

static void transfer_addresses(struct stream *stream, address_vector *addresses) {
    TRANSFER_LENGTH(stream, *addresses);
    FOR_EACH(address, *addresses)
        TRANSFER(stream, *address);
}

static void transfer_ranges(struct stream *stream, cidr_vector *ranges) {
    TRANSFER_LENGTH(stream, *ranges);
    FOR_EACH(range, *ranges) {
        TRANSFER(stream, range->address);
        range->prefix =
            (uint8_t)transfer_number(stream, range->prefix, cidr_from_host(&range->address).prefix);
    }
}

static void transfer_port(struct stream *stream, struct port *port) {
    const char *name = transfer_string(stream, port->name);
    if (!stream->output)
        port->name = intern_string(name);
    TRANSFER(stream, port->number);
    TRANSFER(stream, port->node_port);
    port->protocol = (uint8_t)transfer_number(stream, port->protocol, IPPROTO_SCTP);
}

static void transfer_spec(struct stream *stream, struct service_spec *spec) {
    TRANSFER(stream, spec->created);
    TRANSFER_LENGTH(stream, spec->ports);
    FOR_EACH(port, spec->ports)
        transfer_port(stream, port);
    transfer_addresses(stream, &spec->cluster_ips);
    transfer_addresses(stream, &spec->external_ips);
    transfer_addresses(stream, &spec->balancer_ips);
    transfer_ranges(stream, &spec->source_ranges);
    TRANSFER(stream, spec->affinity_seconds);
    TRANSFER(stream, spec->health_check_port);
    spec->internal_local = transfer_flag(stream, spec->internal_local);
    spec->external_local = transfer_flag(stream, spec->external_local);
    spec->ignores_shifts = transfer_flag(stream, spec->ignores_shifts);
    spec->ignores_ejections = transfer_flag(stream, spec->ignores_ejections);
    spec->routing = (enum routing_mode)transfer_number(stream, spec->routing, ROUTING_ZONE_AWARE);
}

static void transfer_endpoint(struct stream *stream, struct endpoint *endpoint) {
    static const struct endpoint_attributes empty_attributes;
    const struct endpoint_attributes *attributes =
        stream->output ? endpoint->attributes : &empty_attributes;
    struct endpoint_attribute_values values = {.flags = attributes->flags,
                                               .zone_hint_count = attributes->zone_hint_count};
    TRANSFER(stream, endpoint->address);
    TRANSFER(stream, values.flags);
    TRANSFER(stream, values.zone_hint_count);
    if (values.zone_hint_count > ZONE_HINT_LIMIT)
        values.zone_hint_count = ZONE_HINT_LIMIT;
    values.node =
        transfer_string(stream, attributes->node ? attributes->node->object.key : nullptr);
    values.zone = transfer_string(stream, attributes->zone ? attributes->zone->name : nullptr);
    for (size_t i = 0; i < values.zone_hint_count; i++)
        values.zone_hints[i] = transfer_string(stream, stream->output && attributes->zone_hints[i]
                                                           ? attributes->zone_hints[i]->name
                                                           : nullptr);
    if (!stream->output)
        endpoint->attributes = attributes_acquire(stream->cluster, &values);
}

static void transfer_slice(struct stream *stream, struct slice *slice) {
    slice->family = transfer_flag(stream, slice->family == IPV6) ? IPV6 : IPV4;
    TRANSFER_LENGTH(stream, slice->ports);
    FOR_EACH(port, slice->ports)
        transfer_port(stream, port);
    TRANSFER_LENGTH(stream, slice->endpoints);
    FOR_EACH(endpoint, slice->endpoints)
        transfer_endpoint(stream, endpoint);
}

/* A Service and the names of all its slices. Unchanged slices have only their name. */
static void write_service(struct stream *stream, struct service *service) {
    transfer_string(stream, service->object.key);
    transfer_flag(stream, service->spec != nullptr);
    if (service->spec)
        transfer_spec(stream, service->spec);
    for (struct slice *slice = service->slices; slice; slice = slice->next) {
        transfer_flag(stream, true); /* a slice follows */
        transfer_string(stream, slice->object.key);
        bool has_changed =
            !stream->changes || slice->change_generation == stream->changes->generation;
        transfer_flag(stream, has_changed);
        if (has_changed)
            transfer_slice(stream, slice);
    }
    transfer_flag(stream, false);
}

static void read_service(struct stream *stream) {
    struct cluster *cluster = stream->cluster;
    const char *key = transfer_string(stream, nullptr);
    stream->is_corrupt |= !strchr(key, '/');
    cluster_remove(cluster, KIND_SERVICE, key);
    bool has_spec = transfer_flag(stream, false);
    struct service_spec *spec = has_spec ? NEW(struct service_spec) : nullptr;
    if (spec)
        transfer_spec(stream, spec);
    cluster_begin_list(cluster, KIND_SLICE);
    for (;;) {
        bool has_slice = transfer_flag(stream, false);
        if (!has_slice)
            break;
        const char *slice_key = transfer_string(stream, nullptr);
        struct slice slice = {};
        bool has_changed = transfer_flag(stream, false);
        if (has_changed) {
            transfer_slice(stream, &slice);
            cluster_put_slice(cluster, slice_key, key, &slice);
        }
        cluster_keep(cluster, KIND_SLICE, slice_key);
    }
    cluster_end_list_of_slices(cluster, key);
    if (spec)
        cluster_put_service(cluster, key, spec);
}

static void transfer_node_fields(struct stream *stream, struct node *node,
                                 struct node_health *health) {
    node->has_info = transfer_flag(stream, node->has_info);
    node->is_listed = transfer_flag(stream, node->is_listed);
    health->answers_probes = transfer_flag(stream, health->answers_probes);
    health->state = (enum node_state)transfer_number(stream, health->state, NODE_UNREACHABLE_RESET);
    transfer_zone(stream, &node->info.zone);
    transfer_addresses(stream, &node->info.addresses);
    transfer_ranges(stream, &node->info.pod_cidrs);
    node->info.is_ready = transfer_flag(stream, node->info.is_ready);
    node->info.is_being_deleted = transfer_flag(stream, node->info.is_being_deleted);
    node->info.accepts_balancer_traffic =
        transfer_flag(stream, node->info.accepts_balancer_traffic);
}

/* A node that no longer exists is written as unknown. */
static void write_node(struct stream *stream, const char *name) {
    const struct node *node = cluster_find(stream->cluster, KIND_NODE, name);
    const struct node_health *health = health_find_node(stream->health, name);
    struct node node_copy = node ? *node : (struct node){};
    struct node_health health_copy = health ? *health : (struct node_health){};
    transfer_string(stream, name);
    transfer_node_fields(stream, &node_copy, &health_copy);
}

static void read_node(struct stream *stream) {
    struct cluster *cluster = stream->cluster;
    const char *name = transfer_string(stream, nullptr);
    struct node node = {};
    struct node_health health = {};
    transfer_node_fields(stream, &node, &health);
    if (node.has_info && *name)
        cluster_put_node(cluster, name, &node.info);
    else
        node_info_clear(cluster, &node.info);
    if (!node.is_listed)
        cluster_remove(cluster, KIND_NODE, name);
    if (cluster_find(cluster, KIND_NODE, name) != cluster->self)
        health_set_node(stream->health, name, health.state, health.answers_probes);
}

static void transfer_shift(struct stream *stream, struct shift *shift) {
    shift->type = (enum shift_type)transfer_number(stream, shift->type, SHIFT_TYPE_COUNT - 1);
    transfer_zone(stream, &shift->zone);
    size_t count = transfer_count(stream, shift->nodes.count);
    FOR_EACH(node, shift->nodes)
        transfer_string(stream, (*node)->object.key);
    for (; !stream->output && count; count--) {
        struct node *node = node_acquire(stream->cluster, transfer_string(stream, nullptr));
        if (node)
            PUSH(shift->nodes, node);
    }
    SORT(shift->nodes, compare_node_pointers);

    TRANSFER(stream, shift->created);
    TRANSFER(stream, shift->generation);
    TRANSFER(stream, shift->selection_hash);
    TRANSFER(stream, shift->expires);
    TRANSFER(stream, shift->drain);
    TRANSFER(stream, shift->drain_idle);
    TRANSFER(stream, shift->rebalance);
    TRANSFER(stream, shift->return_window);
    shift->amount.extent =
        (enum shift_extent)transfer_number(stream, shift->amount.extent, EXTENT_MAX_SHARE);
    shift->amount.percent = (uint8_t)transfer_number(stream, shift->amount.percent, 100);
    TRANSFER(stream, shift->min_remaining_percent);
    transfer_owned_string(stream, &shift->comment);
    transfer_owned_string(stream, &shift->source);
}

/* There are few ZoneShifts and ServiceCIDRs, so a record holds all of a kind. */
static void write_kind(struct stream *stream, enum kind kind) {
    FOR_EACH_HASHED(object, stream->cluster->objects[kind]) {
        if (kind == KIND_SHIFT && ((struct shift *)object)->origin != FROM_CLUSTER)
            continue;
        transfer_string(stream, object->key);
        if (kind == KIND_SHIFT)
            transfer_shift(stream, (struct shift *)object);
        else
            transfer_ranges(stream, &((struct service_cidr *)object)->cidrs);
    }
}

static void read_kind(struct stream *stream, enum kind kind) {
    cluster_begin_list(stream->cluster, kind);
    while (stream->cursor < stream->end && !stream->is_corrupt) {
        const char *name = transfer_string(stream, nullptr);
        if (kind == KIND_SHIFT) {
            struct shift shift = {};
            transfer_shift(stream, &shift);
            cluster_put_shift(stream->cluster, name, &shift);
        } else {
            cidr_vector ranges = {};
            transfer_ranges(stream, &ranges);
            cluster_put_service_cidr(stream->cluster, name, &ranges);
        }
    }
    cluster_end_list(stream->cluster, kind);
}

static void transfer_versions(const struct snapshot_state *state, struct stream *stream) {
    FOR_EACH_IN(version, state->versions, KIND_COUNT)
        transfer_owned_string(stream, *version);
}

static enum kind get_record_kind(enum record_type type) {
    return type == RECORD_SHIFTS ? KIND_SHIFT : KIND_SERVICE_CIDR;
}

static void read_record(const struct snapshot_state *state, struct stream *stream) {
    enum record_type type = (enum record_type)transfer_number(stream, 0, RECORD_VERSIONS);
    if (type == RECORD_SERVICE)
        read_service(stream);
    else if (type == RECORD_NODE)
        read_node(stream);
    else if (type == RECORD_VERSIONS)
        transfer_versions(state, stream);
    else
        read_kind(stream, get_record_kind(type));
}

/* `subject` is the Service, or the node's name. */
static void write_record(const struct snapshot_state *state, struct stream *stream,
                         enum record_type type, void *subject) {
    size_t start = stream->output->count;
    uint32_t length = 0;
    TRANSFER(stream, length);
    transfer_number(stream, type, RECORD_VERSIONS);
    if (type == RECORD_SERVICE)
        write_service(stream, subject);
    else if (type == RECORD_NODE)
        write_node(stream, subject);
    else if (type == RECORD_VERSIONS)
        transfer_versions(state, stream);
    else
        write_kind(stream, get_record_kind(type));
    length = (uint32_t)(stream->output->count - start - sizeof(length));
    memcpy(stream->output->items + start, &length, sizeof(length));
}

static void write_cluster_changes(const struct snapshot_state *state, struct stream *stream) {
    const struct cluster_changes *changes = stream->changes;
    size_t start = stream->output->count;
    FOR_EACH(change, changes->services)
        write_record(state, stream, RECORD_SERVICE, change->service);
    FOR_EACH(name, changes->node_names)
        write_record(state, stream, RECORD_NODE, *name);
    if (changes->object_counts[KIND_SHIFT])
        write_record(state, stream, RECORD_SHIFTS, nullptr);
    if (changes->object_counts[KIND_SERVICE_CIDR])
        write_record(state, stream, RECORD_RANGES, nullptr);
    if (stream->output->count > start)
        write_record(state, stream, RECORD_VERSIONS, nullptr);
}

void records_write_changes(const struct snapshot_state *state,
                           const struct cluster_changes *changes, uint64_t health_version,
                           byte_vector *output) {
    struct stream stream = {
        .cluster = state->cluster, .health = state->health, .output = output, .changes = changes};
    if (changes)
        write_cluster_changes(state, &stream);
    if (health_version == state->health->version)
        return;
    FOR_EACH_HASHED(node, state->health->nodes)
        if (node->version > health_version)
            write_record(state, &stream, RECORD_NODE, node->name);
}

void records_write_all(const struct snapshot_state *state, byte_vector *output,
                       struct callback flush) {
    struct stream stream = {.cluster = state->cluster, .health = state->health, .output = output};
    FOR_EACH_OBJECT(service, service, state->cluster, KIND_SERVICE) {
        write_record(state, &stream, RECORD_SERVICE, service);
        if (output->count >= FLUSH_SIZE)
            callback_run(flush);
    }
    FOR_EACH_OBJECT(node, node, state->cluster, KIND_NODE)
        write_record(state, &stream, RECORD_NODE, node->object.key);
    write_record(state, &stream, RECORD_SHIFTS, nullptr);
    write_record(state, &stream, RECORD_RANGES, nullptr);
    write_record(state, &stream, RECORD_VERSIONS, nullptr);
}

size_t records_read(const struct snapshot_state *state, const char *bytes, size_t size) {
    size_t consumed_size = 0;
    for (uint32_t length; size - consumed_size >= sizeof(length);
         consumed_size += sizeof(length) + length) {
        memcpy(&length, bytes + consumed_size, sizeof(length));
        if (length > size - consumed_size - sizeof(length))
            break;
        const char *start = bytes + consumed_size + sizeof(length);
        struct stream stream = {.cluster = state->cluster,
                                .health = state->health,
                                .cursor = start,
                                .end = start + length};
        read_record(state, &stream);
        if (stream.is_corrupt)
            return SIZE_MAX;
    }
    return consumed_size;
}
