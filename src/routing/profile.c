#include "routing/profile.h"

#include "base/intern.h"
#include "routing/grouping.h"

static void select_in_profile(struct profile *profile, const shift_set *shifts) {
    profile->selection =
        select_backends(profile->classes, profile->class_count, shifts, profile->states);
    weigh_backends(profile->classes, profile->class_count, shifts, &profile->pool->nodes,
                   profile->states, &profile->selection);
    if (!profile->bucket_set)
        profile_group_classes(profile);
    else if (!weighting_follows_shifts(profile->bucket_set->key.weighting) &&
             profile_group_classes(profile))
        profile->regrouped_at = profile->pool->shift_generation;
    profile_update_weights(profile);
}

static void retain_class(struct profile *profile, size_t index) {
    const struct endpoint_class *class = &profile->classes[index];
    if (class->node)
        intern_string(class->node);
    if (!class->zone)
        return;
    struct zone_entry *zone = zone_table_acquire(&profile->pool->zones, intern_string(class->zone));
    profile->assignments[index].zone = zone;
    if (zone)
        zone->class_count++;
    else
        profile->pool->overflow_count++;
}

static void release_class(struct profile *profile, size_t index) {
    const struct endpoint_class *class = &profile->classes[index];
    struct zone_entry *zone = profile->assignments[index].zone;
    if (class->node)
        intern_release(class->node);
    if (!class->zone)
        return;
    if (zone)
        zone->class_count--;
    else
        profile->pool->overflow_count--;
    zone_entry_release(zone);
    intern_release(class->zone);
}

struct profile *profile_acquire(struct profile_pool *pool, const struct endpoint_class *classes,
                                size_t class_count, const shift_set *shifts) {
    size_t classes_size = class_count * sizeof(*classes);
    struct profile *profile;
    HASH_FIND(hh, pool->profiles, classes, classes_size, profile);
    if (profile) {
        profile->references++;
        return profile;
    }
    profile = allocate_zeroed(
        1, sizeof(*profile) + classes_size +
               class_count * (sizeof(struct class_assignment) + sizeof(struct backend_state)));
    *profile =
        (struct profile){.pool = pool, .references = 1, .class_count = (uint32_t)class_count};
    profile->assignments = (struct class_assignment *)(profile->classes + class_count);
    profile->states = (struct backend_state *)(profile->assignments + class_count);
    memcpy(profile->classes, classes, classes_size);
    for (size_t index = 0; index < class_count; index++)
        retain_class(profile, index);
    select_in_profile(profile, shifts);
    if (profile_is_zone_aware(profile))
        pool->zone_aware_count++;
    HASH_ADD_KEYPTR(hh, pool->profiles, profile->classes, classes_size, profile);
    return profile;
}

double profile_get_endpoint_share(const struct profile *profile, size_t class_index) {
    const struct bucket_set *set = profile->bucket_set;
    if (!(profile->states[class_index].sets & CLUSTER_SET))
        return 0;
    if (!set->has_percent_weights)
        return 1.0 / profile->selection.cluster_count;
    uint32_t bucket_index = profile->assignments[class_index].bucket_index;
    return set->weights[bucket_index] / 100.0 / set->buckets[bucket_index].size;
}

void profile_release(struct profile *profile) {
    if (--profile->references)
        return;
    UNHASH(profile->pool->profiles, profile);
    if (profile_is_zone_aware(profile))
        profile->pool->zone_aware_count--;
    for (size_t index = 0; index < profile->class_count; index++)
        release_class(profile, index);
    bucket_set_release(profile->bucket_set);
    free(profile);
}

enum transitions profile_pool_apply_shifts(struct profile_pool *pool, const shift_set *shifts) {
    enum transitions transitions = 0;
    VECTOR(struct backend_state) previous = {};
    pool->shift_generation++;
    FOR_EACH_HASHED(profile, pool->profiles) {
        previous.count = 0;
        APPEND(previous, profile->states, profile->class_count);
        select_in_profile(profile, shifts);
        for (size_t index = 0; index < profile->class_count; index++)
            transitions |= backend_get_transitions(&previous.items[index], CLUSTER_SET,
                                                   &profile->states[index], CLUSTER_SET);
    }
    RELEASE(previous);
    return transitions;
}

void profile_pool_release(struct profile_pool *pool) {
    assert(!pool->profiles && !pool->bucket_sets);
    zone_table_release(&pool->zones);
    node_distribution_release(&pool->nodes);
}
