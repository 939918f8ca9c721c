/* Zones, nodes and endpoint attributes are stored once each, so an endpoint costs an address and a
 * pointer, and comparing two zones is comparing two pointers. */
#include "cluster/cluster.h"

#include "base/intern.h"

struct zone *zone_acquire(struct cluster *cluster, const char *name) {
    if (string_is_empty(name))
        return nullptr;
    struct zone *zone;
    HASH_FIND_STR(cluster->zones, name, zone);
    if (!zone) {
        zone = NEW(struct zone);
        zone->name = intern_string(name);
        HASH_ADD_KEYPTR(hh, cluster->zones, zone->name, strlen(name), zone);
    }
    zone->references++;
    return zone;
}

void zone_release(struct cluster *cluster, struct zone *zone) {
    if (!zone)
        return;
    zone->references--;
    if (zone->references)
        return;
    UNHASH(cluster->zones, zone);
    intern_release(zone->name);
    free(zone);
}

struct node *node_acquire(struct cluster *cluster, const char *name) {
    if (string_is_empty(name))
        return nullptr;
    struct node *node = cluster_find(cluster, KIND_NODE, name);
    if (!node)
        node = object_insert(cluster, KIND_NODE, name, &(struct node){}, sizeof(*node));
    node->references++;
    return node;
}

static bool addresses_equal(const address_vector *a, const address_vector *b) {
    return a->count == b->count &&
           (!a->count || memcmp(a->items, b->items, a->count * sizeof(*a->items)) == 0);
}

bool node_info_equal(const struct node_info *a, const struct node_info *b) {
    return a->zone == b->zone && addresses_equal(&a->addresses, &b->addresses) &&
           cidrs_equal(&a->pod_cidrs, &b->pod_cidrs) && a->is_ready == b->is_ready &&
           a->is_being_deleted == b->is_being_deleted &&
           a->accepts_balancer_traffic == b->accepts_balancer_traffic &&
           strings_equal(a->zone_id, b->zone_id) && a->unschedulable == b->unschedulable &&
           a->cordoned_by_us == b->cordoned_by_us && a->tainted_by_us == b->tainted_by_us &&
           a->is_dedicated == b->is_dedicated && strings_equal(a->pool_drain, b->pool_drain) &&
           a->is_pool_drained == b->is_pool_drained;
}

void node_info_clear(struct cluster *cluster, struct node_info *info) {
    zone_release(cluster, info->zone);
    RELEASE(info->addresses);
    RELEASE(info->pod_cidrs);
    free(info->version);
    free(info->zone_id);
    free(info->other_taints);
    free(info->pool_drain);
    *info = (struct node_info){};
}

void node_release(struct cluster *cluster, struct node *node) {
    if (!node)
        return;
    node->references--;
    if (node->references)
        return;
    node_info_clear(cluster, &node->info);
    object_delete(cluster, KIND_NODE, &node->object);
}

static void append_key_part(byte_vector *key, const char *text) {
    text = string_or_default(text, "");
    size_t size = strlen(text) + 1;
    APPEND(*key, text, size);
}

static void add_attribute_set(struct cluster *cluster, struct node *node, const struct zone *zone) {
    bool is_first = node->attribute_sets == 0;
    if (is_first)
        cluster->nodes_version++;
    if (is_first || (zone && zone != node->info.zone)) {
        cluster->last_node_serial++;
        node->serial = cluster->last_node_serial;
    }
    node->attribute_sets++;
    if (!zone)
        node->zoneless_attribute_sets++;
}

static struct endpoint_attributes *attributes_new(struct cluster *cluster,
                                                  const struct endpoint_attribute_values *values,
                                                  const byte_vector *key) {
    struct endpoint_attributes *attributes = allocate_zeroed(1, sizeof(*attributes) + key->count);
    memcpy(attributes->key, key->items, key->count);
    attributes->node = node_acquire(cluster, values->node);
    attributes->zone = zone_acquire(cluster, values->zone);
    attributes->flags = values->flags;
    attributes->zone_hint_count = values->zone_hint_count;
    if (values->zone_hint_count)
        attributes->zone_hints = allocate_zeroed(values->zone_hint_count, sizeof(struct zone *));
    for (size_t i = 0; i < values->zone_hint_count; i++)
        attributes->zone_hints[i] = zone_acquire(cluster, values->zone_hints[i]);
    if (attributes->node)
        add_attribute_set(cluster, attributes->node, attributes->zone);
    HASH_ADD(hh, cluster->attribute_sets, key[0], key->count, attributes);
    return attributes;
}

struct endpoint_attributes *attributes_acquire(struct cluster *cluster,
                                               const struct endpoint_attribute_values *values) {
    static byte_vector key; /* reused: this runs once for every endpoint */
    key.count = 0;
    PUSH(key, (char)values->flags);
    append_key_part(&key, values->node);
    append_key_part(&key, values->zone);
    for (size_t i = 0; i < values->zone_hint_count; i++)
        append_key_part(&key, values->zone_hints[i]);

    struct endpoint_attributes *attributes;
    HASH_FIND(hh, cluster->attribute_sets, key.items, key.count, attributes);
    if (!attributes)
        attributes = attributes_new(cluster, values, &key);
    attributes->references++;
    return attributes;
}

void attributes_release(struct cluster *cluster, struct endpoint_attributes *attributes) {
    attributes->references--;
    if (attributes->references)
        return;
    UNHASH(cluster->attribute_sets, attributes);
    if (attributes->node && !attributes->zone)
        attributes->node->zoneless_attribute_sets--;
    if (attributes->node) {
        attributes->node->attribute_sets--;
        if (attributes->node->attribute_sets == 0) {
            cluster->nodes_version++;
            cluster->last_node_serial++;
            attributes->node->last_endpoint_removed_serial = cluster->last_node_serial;
        }
    }
    node_release(cluster, attributes->node);
    zone_release(cluster, attributes->zone);
    for (size_t i = 0; i < attributes->zone_hint_count; i++)
        zone_release(cluster, attributes->zone_hints[i]);
    free(attributes->zone_hints);
    free(attributes);
}

static void add_zone_name(string_vector *zones, const struct zone *zone) {
    if (zone && !strings_contain(zones, zone->name))
        PUSH(*zones, copy_string(zone->name));
}

void cluster_list_zones_and_nodes(const struct cluster *cluster, string_vector *zones,
                                  string_vector *nodes) {
    FOR_EACH_OBJECT(node, node, cluster, KIND_NODE) {
        add_zone_name(zones, node->info.zone);
        if (nodes && (node->has_info || node->attribute_sets || node == cluster->self))
            PUSH(*nodes, copy_string(node->object.key));
    }
    FOR_EACH_HASHED(attributes, cluster->attribute_sets)
        add_zone_name(zones, attributes->zone);
    strings_sort(zones);
    if (nodes)
        strings_sort(nodes);
}
