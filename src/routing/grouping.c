#include "routing/grouping.h"

#include "base/digest.h"
#include "routing/rounding.h"

static bool has_zone_preference(const struct profile *profile) {
    FOR_EACH_IN(class, &profile->classes[0], profile->class_count)
        if (class_is_ready_and_reachable(class) && class->zone_hint == HINT_HERE)
            return true;
    return false;
}

/* A candidate is a ready, reachable endpoint. The weights can follow zone shifts if candidates
 * exist, and all candidates of a zone are selected together whatever is shifted. */
static bool can_follow_shifts(const struct profile *profile) {
    bool has_preference = has_zone_preference(profile);
    const struct endpoint_class *previous = nullptr;
    for (size_t index = 0; index < profile->class_count; index++) {
        const struct endpoint_class *class = &profile->classes[index];
        if (!class_is_ready_and_reachable(class))
            continue;
        bool is_beyond_limit = class->zone && !profile->assignments[index].zone;
        if (class->flags & (CLASS_IGNORES_SHIFTS | CLASS_EJECTED) || class->node ||
            class->node_hint == HINT_HERE || is_beyond_limit)
            return false;
        bool splits_zone =
            previous && previous->zone == class->zone && previous->zone_hint != class->zone_hint;
        if (has_preference && (class->zone_hint == HINT_NONE || splits_zone))
            return false;
        previous = class;
    }
    return previous != nullptr;
}

static enum weighting get_weighting(const struct profile *profile) {
    if (can_follow_shifts(profile))
        return profile_is_zone_aware(profile) ? WEIGHTS_ZONE_AWARE : WEIGHTS_FOLLOW_SHIFTS;
    return profile->selection.is_weighted ? WEIGHTS_PRIVATE : WEIGHTS_FIXED;
}

/* Whether the class belongs in a bucket that can have a weight. */
static bool is_usable(const struct profile *profile, size_t index, enum weighting weighting) {
    if (!weighting_follows_shifts(weighting))
        return profile->states[index].sets & CLUSTER_SET;
    return class_is_ready_and_reachable(&profile->classes[index]);
}

/* What the classes of one zone add up to. */
struct zone_summary {
    struct zone_entry *zone;
    uint32_t usable_counts[PARTITION_LIMIT];
    uint32_t usable_count, eligible_count;
    bool is_preferred;
    uint32_t bucket_indexes[PARTITION_LIMIT];
};

static uint8_t get_partition(const struct profile *profile, size_t index,
                             enum weighting weighting) {
    return weighting == WEIGHTS_PRIVATE ? profile->states[index].partition : 0;
}

/* Fills `summaries`, of which the first is for endpoints without a zone entry, and the index of
 * each class's summary. Returns the number of summaries. */
static size_t summarize_zones(const struct profile *profile, enum weighting weighting,
                              struct zone_summary *summaries, uint32_t *summary_indexes) {
    uint32_t last = 0;
    for (size_t index = 0; index < profile->class_count; index++) {
        const struct endpoint_class *class = &profile->classes[index];
        struct zone_entry *zone = profile->assignments[index].zone;
        if (zone && zone != summaries[last].zone)
            summaries[++last].zone = zone;
        summary_indexes[index] = zone ? last : 0;
        struct zone_summary *summary = &summaries[summary_indexes[index]];
        if (profile->states[index].is_eligible)
            summary->eligible_count += class->count;
        if (is_usable(profile, index, weighting)) {
            summary->usable_count += class->count;
            summary->usable_counts[get_partition(profile, index, weighting)] += class->count;
            summary->is_preferred |=
                weighting_follows_shifts(weighting) && class->zone_hint == HINT_HERE;
        }
    }
    return last + 1;
}

typedef VECTOR(struct bucket) bucket_vector;

static void add_buckets(bucket_vector *buckets, struct zone_summary *summary) {
    for (uint16_t partition = 0; partition < PARTITION_LIMIT; partition++) {
        struct bucket bucket = {.zone = summary->zone,
                                .size = summary->usable_counts[partition],
                                .role = summary->is_preferred ? BUCKET_PREFERRED : BUCKET_NORMAL,
                                .partition = partition};
        if (!summary->usable_count && partition == 0) {
            bucket.size = summary->eligible_count;
            bucket.role = BUCKET_UNUSED;
        }
        summary->bucket_indexes[partition] = buckets->count;
        if (bucket.size)
            PUSH(*buckets, bucket);
    }
}

/* Of names instead of pointers, so that the chain's name is the same after a restart. */
static struct hex_digest compute_digest(const struct profile *profile) {
    constexpr size_t offset = offsetof(struct endpoint_class, flags);
    AUTO(bytes_release) byte_vector bytes = {};
    FOR_EACH_IN(class, &profile->classes[0], profile->class_count) {
        const char *zone = string_or_default(class->zone, ""),
                   *node = string_or_default(class->node, "");
        APPEND(bytes, zone, strlen(zone) + 1);
        APPEND(bytes, node, strlen(node) + 1);
        APPEND(bytes, (const char *)class + offset, sizeof(*class) - offset);
    }
    return digest_to_hex(bytes.items, bytes.count);
}

static struct bucket_set *acquire_buckets(struct profile *profile, enum weighting weighting,
                                          struct zone_summary *summaries, size_t summary_count) {
    bucket_vector buckets = {};
    uint32_t usable_count = 0, ready_count = 0;
    FOR_EACH_IN(summary, summaries, summary_count) {
        add_buckets(&buckets, summary);
        usable_count += summary->usable_count;
        ready_count += summary->eligible_count;
    }
    struct bucket_set_key key = {.weighting = weighting};
    if (weighting_follows_shifts(weighting) && ready_count != usable_count)
        key.ready_count = ready_count;
    if (weighting == WEIGHTS_PRIVATE && profile->bucket_set &&
        profile->bucket_set->key.weighting == WEIGHTS_PRIVATE)
        key = profile->bucket_set->key;
    else if (weighting == WEIGHTS_PRIVATE)
        memcpy(key.profile_digest, compute_digest(profile).text, PROFILE_DIGEST_LENGTH);
    struct bucket_set *set =
        bucket_set_acquire(&profile->pool->bucket_sets, key, buckets.items, buckets.count);
    RELEASE(buckets);
    return set;
}

bool profile_group_classes(struct profile *profile) {
    enum weighting weighting = get_weighting(profile);
    AUTO_FREE struct zone_summary *summaries =
        allocate_zeroed(profile->class_count + 1, sizeof(*summaries));
    AUTO_FREE uint32_t *summary_indexes =
        allocate_zeroed(profile->class_count + 1, sizeof(uint32_t));
    size_t summary_count = summarize_zones(profile, weighting, summaries, summary_indexes);
    struct bucket_set *set = acquire_buckets(profile, weighting, summaries, summary_count);
    bool has_changed = set != profile->bucket_set;
    bucket_set_release(profile->bucket_set);
    profile->bucket_set = set;

    for (size_t index = 0; index < profile->class_count; index++) {
        const struct zone_summary *summary = &summaries[summary_indexes[index]];
        bool is_member = summary->usable_count ? is_usable(profile, index, weighting)
                                               : profile->states[index].is_eligible;
        uint32_t bucket_index =
            is_member ? summary->bucket_indexes[get_partition(profile, index, weighting)]
                      : NO_BUCKET;
        has_changed |= bucket_index != profile->assignments[index].bucket_index;
        profile->assignments[index].bucket_index = bucket_index;
    }
    return has_changed;
}

void profile_update_weights(const struct profile *profile) {
    struct bucket_set *set = profile->bucket_set;
    AUTO_FREE struct exact_weight *exact = allocate_zeroed(set->count + 1, sizeof(*exact));
    for (size_t index = 0; index < profile->class_count; index++) {
        const struct backend_state *state = &profile->states[index];
        if (!(state->sets & CLUSTER_SET))
            continue;
        assert(profile->assignments[index].bucket_index < set->count);
        struct exact_weight *weight = &exact[profile->assignments[index].bucket_index];
        weight->percent += 100.0 * state->share;
        weight->endpoint_count += profile->classes[index].count;
        if (backend_is_reduced(state) && weight->limit != LIMIT_CAPPED) {
            weight->limit =
                state->shift_effect == SHIFT_EFFECT_CAPPED ? LIMIT_CAPPED : LIMIT_REDUCED;
            weight->shift_rank = state->shift_rank;
        }
    }
    for (size_t index = 0; index < set->count; index++) {
        set->weights[index] = exact[index].endpoint_count;
        assert(set->weights[index] == 0 || set->weights[index] == set->buckets[index].size);
    }
    set->has_percent_weights = profile->selection.is_weighted;
    if (set->has_percent_weights)
        round_weights(exact, set->count, set->weights);
}
