/* A group is a range of slots in the backend maps, with an nft counter: one for each zone, one for
 * endpoints without a zone, and one for the Local set. */
#pragma once

#include "routing/limits.h"
#include "routing/weighing.h"
#include "routing/zone_table.h"

constexpr uint32_t GROUP_SLOTS = 1'000'000;
static_assert(SERVICE_SIZE_LIMIT <= GROUP_SLOTS, "all backends of a port must fit into one group");

enum { GROUP_NO_ZONE, GROUP_LOCAL, GROUP_FIRST_ZONE };
constexpr int GROUP_LIMIT = GROUP_FIRST_ZONE + ZONE_LIMIT;

struct group {
    struct zone_entry *zone; /* NULL for the two fixed groups */
    char *label;             /* valid in an nft identifier, and unique */
    char *path;              /* names the counter and the chains; NULL if the index is free */
    uint32_t chain_count;
    bool is_installed;
};

typedef VECTOR(struct group) group_vector; /* by index */
typedef VECTOR(uint32_t) group_index_vector;

void groups_init(group_vector *groups);
void groups_release(group_vector *groups);
/* Adds the group of `zone` unless it exists. */
void groups_add(group_vector *groups, struct zone_entry *zone);
/* Removes the groups that have neither chains nor endpoints, and marks the others as installed. */
void groups_collect_changes(group_vector *groups, group_index_vector *added,
                            string_vector *removed_paths);
const struct group *groups_find_path(const group_vector *groups, const char *path);

static inline uint32_t group_get_index(const struct zone_entry *zone) {
    return zone ? GROUP_FIRST_ZONE + zone->index : GROUP_NO_ZONE;
}

static inline bool group_has_no_endpoints(const struct group *group) {
    return group->zone && !group->zone->class_count;
}

/* Each further partition has its slots after those of all groups in the previous one. */
static inline uint32_t group_get_first_slot(uint32_t group, uint32_t partition) {
    static_assert((uint64_t)PARTITION_LIMIT * GROUP_LIMIT * GROUP_SLOTS < UINT32_MAX);
    return (partition * GROUP_LIMIT + group) * GROUP_SLOTS;
}

static inline uint32_t slot_get_group(uint32_t slot) {
    return slot / GROUP_SLOTS % GROUP_LIMIT;
}
