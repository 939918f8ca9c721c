#include "health/monitored_nodes.h"

/* An update visits every node, so a change of the model waits for this long after the last one. */
constexpr usec MIN_UPDATE_INTERVAL = 300 * MILLISECOND;
constexpr usec MAX_UPDATE_INTERVAL = 10 * SECOND;

struct monitored_node *monitored_nodes_find(const struct monitored_nodes *nodes, const char *name) {
    struct monitored_node *monitored;
    HASH_FIND_STR(nodes->table, name, monitored);
    return monitored;
}

struct monitored_node *monitored_nodes_match(const struct monitored_nodes *nodes,
                                             const struct node *node) {
    struct monitored_node *monitored = nullptr;
    if (node)
        HASH_FIND_BYHASHVALUE(hh, nodes->table, node->object.key, node->object.hh.keylen,
                              node->object.hh.hashv, monitored);
    return monitored;
}

struct monitored_node *monitored_nodes_find_or_add(struct monitored_nodes *nodes,
                                                   const char *name) {
    struct monitored_node *monitored = monitored_nodes_find(nodes, name);
    if (monitored || strings_equal(name, nodes->cluster->self->object.key))
        return monitored;
    size_t name_size = strlen(name) + 1;
    monitored = allocate_zeroed(1, sizeof(*monitored) + name_size);
    memcpy(monitored->name, name, name_size);
    monitored->was_ready = true;
    HASH_ADD_STR(nodes->table, name, monitored);
    return monitored;
}

void monitored_node_record_use(struct monitored_node *node, usec now) {
    if (now > node->last_use_time)
        node->last_use_time = now;
    if (node->peer)
        node->peer->is_in_use = true;
}

void monitored_node_record_answer(const struct monitored_nodes *nodes, struct monitored_node *node,
                                  usec time) {
    if (node->peer)
        detector_record_answer(nodes->detector, node->peer, time);
}

void monitored_node_record_evidence(const struct monitored_nodes *nodes,
                                    struct monitored_node *node, enum evidence_kind kind,
                                    usec time) {
    if (node->peer)
        detector_record_evidence(nodes->detector, node->peer, kind, time);
}

static void remove_node(struct monitored_nodes *nodes, struct monitored_node *monitored) {
    assert(!monitored->references);
    if (monitored->peer)
        detector_remove_peer(nodes->detector, monitored->peer);
    UNHASH(nodes->table, monitored);
    RELEASE(monitored->addresses);
    free(monitored->evidence);
    free(monitored);
}

static const char *get_zone_name(const struct node *node) {
    return node->info.zone ? node->info.zone->name : "";
}

/* A node with a new address or zone is another machine, and starts without history. */
static void update_peer(struct monitored_nodes *nodes, struct monitored_node *monitored,
                        const struct node *node, usec now) {
    if (!node->info.addresses.count)
        return;
    monitored->addresses.count = 0;
    APPEND(monitored->addresses, node->info.addresses.items, node->info.addresses.count);
    const struct address *address = node->info.addresses.items;
    bool is_first_peer = !monitored->peer;
    if (!is_first_peer) {
        if (address_equal(&monitored->target.address, address) &&
            strings_equal(monitored->peer->zone->name, get_zone_name(node)))
            return;
        detector_remove_peer(nodes->detector, monitored->peer);
    }
    monitored->target = (struct probe_target){.address = *address, .port = nodes->probe_port};
    monitored->peer = detector_add_peer(nodes->detector, get_zone_name(node), monitored);
    const struct node_health *health = health_find_node(nodes->restored_health, monitored->name);
    if (is_first_peer && health && health->answers_probes)
        detector_restore_peer(monitored->peer, health->state != NODE_REACHABLE, now);
}

static void update_readiness(const struct monitored_nodes *nodes, struct monitored_node *monitored,
                             const struct node *node, usec now) {
    bool is_ready = node && (!node->has_info || (node->is_listed && node->info.is_ready));
    if ((monitored->was_ready && !is_ready) ||
        (monitored->had_ready_endpoint && !monitored->has_ready_endpoint)) {
        monitored->urgent_since = now;
        monitored_node_record_evidence(nodes, monitored, EVIDENCE_UNREADY, now);
    }
    monitored->was_ready = is_ready;
    monitored->had_ready_endpoint = monitored->has_ready_endpoint;
    monitored->has_ready_endpoint = false;
}

bool monitored_nodes_update(struct monitored_nodes *nodes, usec now) {
    const struct cluster *cluster = nodes->cluster;
    bool has_changed = nodes->nodes_version != cluster->nodes_version ||
                       nodes->slice_change_count != cluster->total_changes[KIND_SLICE];
    if (now - nodes->update_time < (has_changed ? MIN_UPDATE_INTERVAL : MAX_UPDATE_INTERVAL))
        return false;
    nodes->update_time = now;
    nodes->nodes_version = cluster->nodes_version;
    nodes->slice_change_count = cluster->total_changes[KIND_SLICE];
    detector_set_own_zone(nodes->detector, get_zone_name(cluster->self));

    FOR_EACH_OBJECT(node, node, cluster, KIND_NODE)
        if (!monitored_nodes_match(nodes, node))
            monitored_nodes_find_or_add(nodes, node->object.key);
    FOR_EACH_HASHED(attributes, cluster->attribute_sets) {
        struct monitored_node *monitored = monitored_nodes_match(nodes, attributes->node);
        if (monitored && attributes->flags & READY)
            monitored->has_ready_endpoint = true;
    }
    FOR_EACH_HASHED(monitored, nodes->table) {
        const struct node *node = cluster_find(cluster, KIND_NODE, monitored->name);
        if (node)
            update_peer(nodes, monitored, node, now);
        monitored->has_endpoints = node && node->attribute_sets;
        if (monitored->peer)
            monitored->peer->has_endpoints = monitored->has_endpoints;
        update_readiness(nodes, monitored, node, now);
        if (!node && !monitored->references)
            remove_node(nodes, monitored);
    }
    return true;
}

void monitored_nodes_record_unready(const struct monitored_nodes *nodes, usec now) {
    FOR_EACH_HASHED(monitored, nodes->table) {
        const struct peer *peer = monitored->peer;
        if (!monitored->was_ready && peer && peer->timeouts.count > 0 &&
            peer->evidence[EVIDENCE_UNREADY].count == 0)
            monitored_node_record_evidence(nodes, monitored, EVIDENCE_UNREADY, now);
    }
}

void monitored_nodes_release(struct monitored_nodes *nodes) {
    FOR_EACH_HASHED(monitored, nodes->table)
        remove_node(nodes, monitored);
}
