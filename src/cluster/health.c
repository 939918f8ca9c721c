#include "cluster/health.h"

static struct node_health *find_node(const struct health *health, const char *name) {
    struct node_health *node;
    HASH_FIND_STR(health->nodes, name, node);
    return node;
}

const struct node_health *health_find_node(const struct health *health, const char *name) {
    return find_node(health, name);
}

enum node_state health_get_node_state(const struct health *health, const char *name) {
    const struct node_health *node = health->unreachable_count ? find_node(health, name) : nullptr;
    return node ? node->state : NODE_REACHABLE;
}

void health_set_node(struct health *health, const char *name, enum node_state state,
                     bool answers_probes) {
    struct node_health *node = find_node(health, name);
    enum node_state previous_state = node ? node->state : NODE_REACHABLE;
    if (state == previous_state && answers_probes == (node && node->answers_probes))
        return;
    if (!node) {
        size_t name_size = strlen(name) + 1;
        node = allocate_zeroed(1, sizeof(*node) + name_size);
        memcpy(node->name, name, name_size);
        HASH_ADD_STR(health->nodes, name, node);
    }
    node->state = state;
    node->answers_probes = answers_probes;
    node->version = ++health->version;
    if (state == previous_state)
        return;
    if (previous_state == NODE_REACHABLE)
        health->unreachable_count++;
    else if (state == NODE_REACHABLE)
        health->unreachable_count--;
    health->state_version++;
    callback_run(health->state_changed);
}

void health_remove_node(struct health *health, struct node_health *node) {
    health_set_node(health, node->name, NODE_REACHABLE, false);
    UNHASH(health->nodes, node);
    free(node);
}

void health_set_reset_backends(struct health *health, frontend_vector *backends) {
    frontends_sort_unique(backends);
    bool has_addition = false;
    FOR_EACH(backend, *backends)
        if (!frontends_find(&health->reset_backends, backend))
            has_addition = true;
    RELEASE(health->reset_backends);
    health->reset_backends = *backends;
    *backends = (frontend_vector){};
    if (has_addition) {
        health->reset_version++;
        callback_run(health->state_changed);
    }
}

void health_set_ejected(struct health *health, const char *service_key,
                        const struct ejected_backend *backend, bool is_ejected) {
    struct ejection_set *set = &health->ejections;
    if (is_ejected ==
        service_ejections_contain(ejection_set_find_service(set, service_key), backend))
        return;
    if (is_ejected)
        ejection_set_add(set, service_key, backend);
    else
        ejection_set_remove(set, service_key, backend);
    callback_run(health->state_changed);
}

void health_reset(struct health *health) {
    RELEASE(health->reset_backends);
    FOR_EACH_HASHED(node, health->nodes)
        health_set_node(health, node->name, NODE_REACHABLE, false);
}

void health_release(struct health *health) {
    health->state_changed = (struct callback){};
    ejection_set_release(&health->ejections);
    RELEASE(health->reset_backends);
    FOR_EACH_HASHED(node, health->nodes)
        health_remove_node(health, node);
}
