#include "decode/decode.h"
#include "decode/fields.h"
#include "decode/kinds.h"

#define TRIGGER_TIME_ANNOTATION "endpoints.kubernetes.io/last-change-trigger-time"
#define MANAGER_LABEL "endpointslice.kubernetes.io/managed-by"
#define SLICE_CONTROLLER_NAME "endpointslice-controller.k8s.io"

static enum endpoint_flags decode_conditions(const K8s__EndpointSlice__Conditions *conditions,
                                             bool is_annotated) {
    if (!conditions)
        return READY | SERVING;
    /* The mark of deploy/slice-policy.yaml. The EndpointSlice controller always writes `serving`.
     */
    if (is_annotated && conditions->has_ready && !conditions->ready && conditions->terminating &&
        !conditions->has_serving)
        return READY | SERVING | MARKED;
    enum endpoint_flags flags = 0;
    if (!conditions->has_ready || conditions->ready)
        flags |= READY;
    else if (is_annotated)
        flags |= UNREADY_IN_SHIFT;
    if (!conditions->has_serving || conditions->serving)
        flags |= SERVING;
    if (conditions->terminating)
        flags |= TERMINATING;
    return flags;
}

static int decode_hints(const struct cluster *cluster, const K8s__EndpointSlice__Hints *hints,
                        struct endpoint_attribute_values *attributes, struct error *error) {
    if (hints->n_forzones > ZONE_HINT_LIMIT)
        return FAIL(error, "an endpoint has more than %d zone hints", ZONE_HINT_LIMIT);
    FOR_EACH_IN(zone, hints->forzones, hints->n_forzones)
        attributes->zone_hints[attributes->zone_hint_count++] = (*zone)->name;
    FOR_EACH_IN(node, hints->fornodes, hints->n_fornodes) {
        attributes->flags |= HAS_NODE_HINTS;
        if (cluster->self && strings_equal((*node)->name, cluster->self->object.key))
            attributes->flags |= HINTED_TO_THIS_NODE;
    }
    return 0;
}

static int decode_endpoint(struct cluster *cluster, const K8s__EndpointSlice__Endpoint *message,
                           bool is_annotated, struct slice *slice, struct error *error) {
    struct endpoint endpoint;
    if (!message->n_addresses)
        return FAIL(error, "an endpoint has no addresses");
    if (address_parse(message->addresses[0], &endpoint.address) < 0 ||
        address_get_family(&endpoint.address) != slice->family)
        return FAIL(error, "\"%s\" is not an %s address", message->addresses[0],
                    family_to_string(slice->family));
    struct endpoint_attribute_values attributes = {
        .node = message->nodename,
        .zone = message->zone,
        .flags = decode_conditions(message->conditions, is_annotated)};
    if (message->hints && decode_hints(cluster, message->hints, &attributes, error) < 0)
        return -EINVAL;
    endpoint.attributes = attributes_acquire(cluster, &attributes);
    PUSH(slice->endpoints, endpoint);
    return 0;
}

static char *copy_annotation(const K8s__ObjectMeta *metadata, const char *key) {
    const char *value = message_get_annotation(metadata, key);
    return value ? copy_string(value) : nullptr;
}

static struct slice_details *decode_details(const K8s__EndpointSlice *message) {
    const K8s__ObjectMeta *metadata = message->metadata;
    struct slice_details *details = NEW(struct slice_details);
    *details = (struct slice_details){
        .version = copy_string(metadata->resourceversion),
        .annotations = {.zones = copy_annotation(metadata, SHIFTED_ZONES_ANNOTATION),
                        .nodes = copy_annotation(metadata, SHIFTED_NODES_ANNOTATION),
                        .until = copy_annotation(metadata, SHIFTED_UNTIL_ANNOTATION)},
        .has_annotation_map = metadata->n_annotations > 0,
        .is_from_slice_controller =
            strings_equal(message_get_label(metadata, MANAGER_LABEL), SLICE_CONTROLLER_NAME)};
    for (uint32_t index = 0; index < message->n_endpoints; index++) {
        const K8s__EndpointSlice__Endpoint *endpoint = message->endpoints[index];
        if (decode_conditions(endpoint->conditions, details->annotations.until) & MARKED)
            PUSH(details->marked_indexes, index);
        if (!string_is_empty(endpoint->hostname))
            details->has_hostnames = true;
    }
    return details;
}

static int decode_slice_fields(struct cluster *cluster, const K8s__EndpointSlice *message,
                               struct slice *slice, struct error *error) {
    int family =
        PARSE_ENUM(error, "addressType", string_or_default(message->addresstype, "(missing)"),
                   "IPv4", "IPv6", "FQDN");
    if (family < 0)
        return family;
    slice->family = (enum family)family;
    RESERVE(slice->ports, message->n_ports);
    FOR_EACH_IN(port, message->ports, message->n_ports)
        if ((*port)->port && decode_port((*port)->name, (*port)->protocol, (*port)->port, 0,
                                         &slice->ports, error) < 0)
            return -EINVAL;

    bool is_annotated = message_get_annotation(message->metadata, SHIFTED_UNTIL_ANNOTATION);
    RESERVE(slice->endpoints, message->n_endpoints);
    FOR_EACH_IN(endpoint, message->endpoints, message->n_endpoints)
        if (decode_endpoint(cluster, *endpoint, is_annotated, slice, error) < 0)
            return -EINVAL;
    SORT(slice->endpoints, compare_endpoints);
    const char *triggered = message_get_annotation(message->metadata, TRIGGER_TIME_ANNOTATION);
    if (triggered)
        timestamp_parse(triggered, &slice->triggered_at);
    return 0;
}

int decode_slice(struct cluster *cluster, const char *key, const K8s__EndpointSlice *message,
                 struct error *error) {
    const char *service = message_get_label(message->metadata, "kubernetes.io/service-name");
    if (string_is_empty(service) || strings_equal(message->addresstype, "FQDN"))
        return DECODE_IGNORED;
    struct slice slice = {};
    int result = decode_slice_fields(cluster, message, &slice, error);
    if (result < 0) {
        slice_clear(cluster, &slice);
        return result;
    }
    if (!cluster->self)
        slice.details = decode_details(message);
    AUTO_FREE char *service_key =
        object_build_key(KIND_SERVICE, message->metadata->namespace_, service);
    cluster_put_slice(cluster, key, service_key, &slice);
    return 0;
}
