#include "outage/observations.h"

#include <sys/param.h>

/* The zones share this many sampled nodes, within the bounds for one zone. */
constexpr unsigned TOTAL_SAMPLE_SIZE = 48;
constexpr unsigned MIN_ZONE_SAMPLE_SIZE = 3;
constexpr unsigned MAX_ZONE_SAMPLE_SIZE = 16;

static void release_target(struct outage_target *target) {
    FOR_EACH_IN(reporter, target->reporters, REQUIRED_REPORTER_COUNT)
        free(reporter->node_name);
    free(target->name);
}

static void remove_node(struct observations *observations, struct observed_node *node) {
    UNHASH(observations->nodes, node);
    release_target(&node->target);
    free(node);
}

static void remove_zone(struct observations *observations, struct observed_zone *zone) {
    UNHASH(observations->zones, zone);
    release_target(&zone->target);
    RELEASE(zone->sample);
    free(zone);
}

struct observed_node *observations_find_node(const struct observations *observations,
                                             const char *name) {
    struct observed_node *node;
    HASH_FIND_STR(observations->nodes, name, node);
    return node;
}

struct observed_zone *observations_find_zone(const struct observations *observations,
                                             const char *name) {
    struct observed_zone *zone = nullptr;
    if (!string_is_empty(name))
        HASH_FIND_STR(observations->zones, name, zone);
    return zone;
}

static struct observed_zone *ensure_zone(struct observations *observations, const char *name) {
    struct observed_zone *zone;
    HASH_FIND_STR(observations->zones, name, zone);
    if (zone)
        return zone;
    zone = NEW(struct observed_zone);
    *zone = (struct observed_zone){.target.name = copy_string(name), .retirement_time = NEVER};
    HASH_ADD_KEYPTR(hh, observations->zones, zone->target.name, strlen(name), zone);
    return zone;
}

static bool is_observable(const struct node *node) {
    return node && node->is_listed && node->info.addresses.count > 0;
}

static void update_node(struct observations *observations, const struct node *source, usec now) {
    const char *name = source->object.key;
    struct observed_node *node = observations_find_node(observations, name);
    if (!node) {
        node = NEW(struct observed_node);
        /* A Node that is unready when first seen is retired at once. */
        *node = (struct observed_node){.target.name = copy_string(name),
                                       .name_hash = hash_string(name),
                                       .retirement_time = now};
        HASH_ADD_KEYPTR(hh, observations->nodes, node->target.name, strlen(name), node);
    }
    node->zone = ensure_zone(observations, source->info.zone ? source->info.zone->name : "");
    node->address = source->info.addresses.items[0];
    node->is_sampled = false;
    if (source->info.is_ready)
        node->retirement_time = NEVER;
    else if (observed_node_is_ready(node))
        node->retirement_time = now + NODE_RETIREMENT_DELAY;
    if (!observed_node_is_retired(node, now)) {
        node->zone->node_count++;
        observations->node_count++;
    }
    PUSH(observations->ordered_nodes, node);
}

static int compare_name_hashes(const void *a, const void *b) {
    return COMPARE((*(struct observed_node *const *)a)->name_hash,
                   (*(struct observed_node *const *)b)->name_hash);
}

/* Retired nodes are sampled only in a zone that has no others. */
static void choose_samples(struct observations *observations, usec now) {
    unsigned zone_count = MAX(HASH_COUNT(observations->zones), 1U);
    unsigned sample_size = MAX(TOTAL_SAMPLE_SIZE / zone_count, MIN_ZONE_SAMPLE_SIZE);
    sample_size = MIN(sample_size, MAX_ZONE_SAMPLE_SIZE);
    FOR_EACH(entry, observations->ordered_nodes) {
        struct observed_node *node = *entry;
        if (node->zone->sample.count == sample_size ||
            (observed_node_is_retired(node, now) && node->zone->node_count > 0))
            continue;
        node->is_sampled = true;
        PUSH(node->zone->sample, node);
    }
}

static void update_zone_retirement(const struct observations *observations,
                                   struct observed_zone *zone, usec now) {
    FOR_EACH(node, observations->ordered_nodes) {
        if ((*node)->zone == zone && observed_node_is_ready(*node)) {
            zone->retirement_time = NEVER;
            return;
        }
    }
    zone->retirement_time = MIN(zone->retirement_time, now + ZONE_RETIREMENT_DELAY);
}

void observations_update_nodes(struct observations *observations, const struct cluster *cluster,
                               usec now) {
    observations->ordered_nodes.count = 0;
    observations->node_count = 0;
    FOR_EACH_HASHED(zone, observations->zones) {
        zone->sample.count = 0;
        zone->node_count = 0;
    }
    FOR_EACH_HASHED(node, observations->nodes)
        if (!is_observable(cluster_find(cluster, KIND_NODE, node->target.name)))
            remove_node(observations, node);
    FOR_EACH_OBJECT(node, node, cluster, KIND_NODE)
        if (is_observable(node))
            update_node(observations, node, now);
    SORT(observations->ordered_nodes, compare_name_hashes);
    choose_samples(observations, now);
    FOR_EACH_HASHED(zone, observations->zones) {
        if (zone->sample.count)
            update_zone_retirement(observations, zone, now);
        else
            remove_zone(observations, zone);
    }
}

void observations_release(struct observations *observations) {
    FOR_EACH_HASHED(node, observations->nodes)
        remove_node(observations, node);
    FOR_EACH_HASHED(zone, observations->zones)
        remove_zone(observations, zone);
    RELEASE(observations->ordered_nodes);
}
