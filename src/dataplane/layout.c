#include "dataplane/layout.h"

/* The slots of one bucket, or of the Local set. */
struct slot_range {
    uint32_t first, count;
    uint32_t next_free; /* an index; all below it are occupied */
    bool *occupied;
};

struct slot_allocator {
    const struct port_plan *plan;
    enum backend_set set;
    struct slot_range *ranges; /* one for each bucket, then that of the Local set */
};

static struct slot_range get_range(const struct profile *profile, size_t index) {
    const struct bucket_set *buckets = profile->bucket_set;
    if (index == buckets->count)
        return (struct slot_range){.first = group_get_first_slot(GROUP_LOCAL, 0),
                                   .count = profile->selection.local_count};
    return (struct slot_range){
        .first = group_get_first_slot(group_get_index(buckets->buckets[index].zone),
                                      buckets->buckets[index].partition),
        .count = buckets->buckets[index].size};
}

static bool range_contains(struct slot_range range, uint32_t slot) {
    return slot >= range.first && slot - range.first < range.count;
}

/* NULL if the backend gets no slot in the allocator's set. */
static struct slot_range *find_range(const struct slot_allocator *allocator,
                                     const struct backend *backend) {
    const struct profile *profile = allocator->plan->profile;
    if (allocator->set == LOCAL_SET)
        return profile->states[backend->class_index].sets & LOCAL_SET
                   ? &allocator->ranges[profile->bucket_set->count]
                   : nullptr;
    uint32_t bucket_index = profile->assignments[backend->class_index].bucket_index;
    return bucket_index == NO_BUCKET ? nullptr : &allocator->ranges[bucket_index];
}

static void keep_previous_slots(const struct slot_allocator *allocator,
                                const struct layout *previous, uint32_t *slots) {
    struct backend_pairs pairs = {.plan_before = previous->plan, .plan_after = allocator->plan};
    while (backend_pairs_advance(&pairs)) {
        struct slot_range *range = pairs.after ? find_range(allocator, pairs.after) : nullptr;
        uint32_t slot = layout_get_slot(previous, allocator->set, pairs.before);
        if (range && range_contains(*range, slot)) {
            slots[pairs.after - allocator->plan->backends] = slot;
            range->occupied[slot - range->first] = true;
        }
    }
}

static void assign_slots(const struct slot_allocator *allocator, const struct layout *previous,
                         uint32_t *slots) {
    const struct port_plan *plan = allocator->plan;
    for (size_t index = 0; index < plan->backend_count; index++)
        slots[index] = NO_SLOT;
    if (previous)
        keep_previous_slots(allocator, previous, slots);
    for (size_t index = 0; index < plan->backend_count; index++) {
        struct slot_range *range = find_range(allocator, &plan->backends[index]);
        if (!range || slots[index] != NO_SLOT)
            continue;
        while (range->occupied[range->next_free])
            range->next_free++;
        assert(range->next_free < range->count);
        slots[index] = range->first + range->next_free++;
    }
}

struct layout *layout_new(struct port_plan *plan, const struct layout *previous) {
    const struct profile *profile = plan->profile;
    size_t slot_count = plan->backend_count * (profile->selection.local_count ? 2UL : 1UL);
    struct layout *layout = check_allocation(
        malloc(offsetof(struct layout, slots) + (slot_count + 1) * sizeof(uint32_t)));
    layout->plan = port_plan_retain(plan);
    layout->references = 1;

    size_t range_count = profile->bucket_set->count + 1;
    AUTO_FREE struct slot_range *ranges = allocate_zeroed(range_count, sizeof(*ranges));
    AUTO_FREE bool *occupied = allocate_zeroed(slot_count + 1, sizeof(bool));
    for (size_t index = 0, offset = 0; index < range_count; index++) {
        ranges[index] = get_range(profile, index);
        ranges[index].occupied = occupied + offset;
        offset += ranges[index].count;
    }
    struct slot_allocator allocator = {.plan = plan, .set = CLUSTER_SET, .ranges = ranges};
    assign_slots(&allocator, previous, layout->slots);
    allocator.set = LOCAL_SET;
    if (profile->selection.local_count)
        assign_slots(&allocator, previous, layout->slots + plan->backend_count);
    return layout;
}

struct layout *layout_retain(struct layout *layout) {
    if (layout)
        layout->references++;
    return layout;
}

void layout_release(struct layout *layout) {
    if (!layout || --layout->references)
        return;
    port_plan_release(layout->plan);
    free(layout);
}

bool layout_uses_slot(const struct layout *layout, uint32_t slot) {
    const struct profile *profile = layout->plan->profile;
    for (size_t index = 0; index <= profile->bucket_set->count; index++)
        if (range_contains(get_range(profile, index), slot))
            return true;
    return false;
}
