#include "decode/decode.h"
#include "decode/kinds.h"

#include <stdckdint.h>

#define CONDITION_TAINT_PREFIX "node.kubernetes.io/"

static void decode_node_status(const K8s__Node__State *status, struct node_info *info) {
    static const char *const address_types[] = {"InternalIP", "ExternalIP"};
    FOR_EACH_IN(type, address_types, COUNT_OF(address_types)) {
        FOR_EACH_IN(entry, status->addresses, status->n_addresses) {
            struct address address;
            if (strings_equal((*entry)->type, *type) &&
                address_parse(string_or_default((*entry)->address, ""), &address) == 0 &&
                !addresses_have_family(&info->addresses, address_get_family(&address)))
                PUSH(info->addresses, address);
        }
    }
    FOR_EACH_IN(condition, status->conditions, status->n_conditions)
        if (strings_equal((*condition)->type, "Ready"))
            info->is_ready = strings_equal((*condition)->status, "True");
}

static void decode_node_spec(const K8s__Node__Spec *spec, struct node_info *info) {
    FOR_EACH_IN(taint, spec->taints, spec->n_taints)
        if (strings_equal((*taint)->key, "ToBeDeletedByClusterAutoscaler"))
            info->is_being_deleted = true;
    info->unschedulable = spec->unschedulable;
    char *const *strings = spec->n_podcidrs ? spec->podcidrs : &spec->podcidr;
    FOR_EACH_IN(string, strings, (spec->n_podcidrs ? spec->n_podcidrs : 1)) {
        struct cidr range;
        if (*string && cidr_parse(*string, &range) == 0)
            PUSH(info->pod_cidrs, range);
    }
}

static bool is_dedicating_taint(const K8s__Node__Taint *taint) {
    bool mirrors_condition = strncmp(string_or_default(taint->key, ""), CONDITION_TAINT_PREFIX,
                                     strlen(CONDITION_TAINT_PREFIX)) == 0;
    return !mirrors_condition && !strings_equal(taint->effect, "PreferNoSchedule");
}

static void append_taint(json_object *spec, const K8s__Node__Taint *taint) {
    json_object *entry = document_append(spec, "taints");
    document_set_string(entry, "key", taint->key);
    document_set_string(entry, "effect", taint->effect);
    if (!string_is_empty(taint->value))
        document_set_string(entry, "value", taint->value);
    usec time_added;
    if (taint->timeadded && !ckd_mul(&time_added, taint->timeadded->seconds, SECOND))
        document_set_string(entry, "timeAdded", timestamp_to_string(time_added).text);
}

static void decode_taints(const K8s__Node__Spec *spec, struct node_info *info) {
    AUTO_JSON json_object *others = check_allocation(json_object_new_object());
    FOR_EACH_IN(taint, spec->taints, spec->n_taints) {
        if (strings_equal((*taint)->key, CORDON_TAINT_KEY)) {
            info->tainted_by_us = true;
            continue;
        }
        if (is_dedicating_taint(*taint))
            info->is_dedicated = true;
        append_taint(others, *taint);
    }
    json_object *list = document_get(others, "taints");
    info->other_taints = list ? copy_string(document_to_json(list)) : nullptr;
}

int decode_node(struct cluster *cluster, const char *key, const K8s__Node *message) {
    const K8s__ObjectMeta *metadata = message->metadata;
    struct node_info info = {
        .zone = zone_acquire(cluster, message_get_label(metadata, ZONE_LABEL)),
        .is_ready = true,
        .is_being_deleted = metadata->deletiontimestamp,
        .accepts_balancer_traffic = !message_get_label(
            metadata, "node.kubernetes.io/exclude-from-external-load-balancers")};
    const char *zone_id = message_get_label(metadata, "topology.k8s.aws/zone-id");
    info.zone_id = zone_id ? copy_string(zone_id) : nullptr;
    info.version = copy_string(metadata->resourceversion);
    info.cordoned_by_us = message_get_annotation(metadata, CORDON_ANNOTATION);
    const char *pool_drain = message_get_annotation(metadata, POOL_DRAIN_ANNOTATION);
    if (pool_drain && !cluster->self) {
        info.pool_drain = copy_string(pool_drain);
        info.is_pool_drained = message_get_annotation(metadata, POOL_DRAINED_ANNOTATION);
    }
    if (message->spec)
        decode_node_spec(message->spec, &info);
    /* Only the controller, which has no node of its own, writes taints. */
    if (message->spec && !cluster->self)
        decode_taints(message->spec, &info);
    if (message->status)
        decode_node_status(message->status, &info);
    cluster_put_node(cluster, key, &info);
    return 0;
}
