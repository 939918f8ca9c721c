#include "cluster/cluster.h"

#include "base/intern.h"

#include <errno.h>
#include <inttypes.h>

const uint8_t port_protocols[] = {IPPROTO_TCP, IPPROTO_UDP, IPPROTO_SCTP};

const char *protocol_to_string(uint8_t protocol) {
    if (protocol == IPPROTO_TCP)
        return "TCP";
    return protocol == IPPROTO_UDP ? "UDP" : "SCTP";
}

const char *shift_type_to_string(enum shift_type type) {
    static const char *const names[] = {"Manual", "Autoshift", "Practice"};
    return names[type];
}

int shift_type_parse(const char *text, enum shift_type *type) {
    for (enum shift_type candidate = 0; candidate < SHIFT_TYPE_COUNT; candidate++) {
        if (strcasecmp(text, shift_type_to_string(candidate)) == 0) {
            *type = candidate;
            return 0;
        }
    }
    return -EINVAL;
}

int compare_ports(const void *a, const void *b) {
    const struct port *left = a, *right = b;
    if (left->name != right->name)
        return strcmp(left->name, right->name);
    return COMPARE(left->protocol, right->protocol);
}

int compare_endpoints(const void *a, const void *b) {
    return address_compare(&((const struct endpoint *)a)->address,
                           &((const struct endpoint *)b)->address);
}

int compare_node_pointers(const void *a, const void *b) {
    uintptr_t left = (uintptr_t)*(struct node *const *)a;
    uintptr_t right = (uintptr_t)*(struct node *const *)b;
    return COMPARE(left, right);
}

bool shift_names_node(const struct shift *shift, const struct node *node) {
    return SEARCH(shift->nodes, &node, compare_node_pointers);
}

void shift_node_names(const struct shift *shift, string_vector *names) {
    FOR_EACH(node, shift->nodes)
        PUSH(*names, copy_string((*node)->object.key));
    strings_sort(names);
}

bool shift_has_node_names(const struct shift *shift, const string_vector *sorted_names) {
    AUTO(strings_release) string_vector names = {};
    shift_node_names(shift, &names);
    return string_vectors_equal(&names, sorted_names);
}

/* An agent that reads only spec.nodes never appends the hash, so its confirmation counts exactly
 * while it excludes the right nodes. */
char *shift_build_identity(const struct shift *shift) {
    byte_vector identity = {};
    append_string(&identity, "%s/%" PRId64 "/%" PRId64, shift->object.key, shift->created,
                  shift->generation);
    if (shift->selection_hash)
        append_string(&identity, "/%016" PRIx64, shift->selection_hash);
    /* An agent that does not know these fields shifts everything, and so must not confirm. */
    if (shift->amount.extent != EXTENT_FULL)
        append_string(&identity, "/partial");
    return identity.items;
}

char *shift_amount_to_string(struct shift_amount amount) {
    return format_string("%s%u%%", amount.extent == EXTENT_MAX_SHARE ? "max share " : "",
                         amount.extent == EXTENT_FULL ? 100U : amount.percent);
}

char *shift_target_to_string(const struct shift *shift) {
    if (shift->zone)
        return format_string("zone %s", shift->zone->name);
    if (shift->nodes.count == 1)
        return format_string("node %s", shift->nodes.items[0]->object.key);
    return format_string("%u nodes", shift->nodes.count);
}

static void ports_release(port_vector *ports) {
    FOR_EACH(port, *ports)
        intern_release(port->name);
    RELEASE(*ports);
}

void service_spec_free(struct service_spec *spec) {
    if (!spec)
        return;
    ports_release(&spec->ports);
    RELEASE(spec->cluster_ips);
    RELEASE(spec->external_ips);
    RELEASE(spec->balancer_ips);
    RELEASE(spec->source_ranges);
    free(spec);
}

void mark_annotations_release(struct mark_annotations *annotations) {
    free(annotations->zones);
    free(annotations->nodes);
    free(annotations->until);
    *annotations = (struct mark_annotations){};
}

void slice_clear(struct cluster *cluster, struct slice *slice) {
    if (slice->details) {
        free(slice->details->version);
        mark_annotations_release(&slice->details->annotations);
        RELEASE(slice->details->marked_indexes);
        free(slice->details);
    }
    ports_release(&slice->ports);
    FOR_EACH(endpoint, slice->endpoints)
        attributes_release(cluster, endpoint->attributes);
    RELEASE(slice->endpoints);
}

void shift_clear(struct cluster *cluster, struct shift *shift) {
    zone_release(cluster, shift->zone);
    FOR_EACH(node, shift->nodes)
        node_release(cluster, *node);
    RELEASE(shift->nodes);
    free(shift->comment);
    free(shift->version);
    free(shift->node_selector);
    free(shift->uid);
    free(shift->source);
    json_object_put(shift->status);
}
