#include "dataplane/groups.h"

#include "base/digest.h"

#include <ctype.h>

constexpr int LABEL_LIMIT = 63;

void groups_init(group_vector *groups) {
    *groups = (group_vector){};
    PUSH(*groups, (struct group){.label = copy_string("_none"), .path = copy_string("no-zone")});
    PUSH(*groups, (struct group){.label = copy_string("_local"), .path = copy_string("this-node")});
}

static void clear_group(struct group *group) {
    zone_entry_release(group->zone);
    free(group->label);
    free(group->path);
    *group = (struct group){};
}

void groups_release(group_vector *groups) {
    FOR_EACH(group, *groups)
        clear_group(group);
    RELEASE(*groups);
}

/* A slice's zone may be any string. One that is a valid label value keeps its name. */
static char *make_label(const char *zone) {
    char safe[LABEL_LIMIT + 1] = "";
    for (size_t i = 0; i < LABEL_LIMIT && zone[i]; i++)
        safe[i] = isalnum((unsigned char)zone[i]) || strchr("-.", zone[i]) ? zone[i] : '_';
    if (strings_equal(safe, zone) && *safe != '_')
        return copy_string(zone);
    return format_string("_%.28s_%.32s", safe, digest_to_hex(zone, strlen(zone)).text);
}

void groups_add(group_vector *groups, struct zone_entry *zone) {
    uint32_t index = group_get_index(zone);
    while (groups->count <= index)
        PUSH(*groups, (struct group){});
    struct group *group = &groups->items[index];
    if (!group->path) {
        group->zone = zone_entry_retain(zone);
        group->label = make_label(zone->name);
        group->path = format_string("zone/%s", group->label);
    }
    assert(group->zone == zone);
}

void groups_collect_changes(group_vector *groups, group_index_vector *added,
                            string_vector *removed_paths) {
    for (uint32_t index = 0; index < groups->count; index++) {
        struct group *group = &groups->items[index];
        if (!group->chain_count && group_has_no_endpoints(group)) {
            if (group->is_installed)
                PUSH(*removed_paths, TAKE(group->path));
            clear_group(group);
        } else if (group->path && !group->is_installed) {
            group->is_installed = true;
            PUSH(*added, index);
        }
    }
}

const struct group *groups_find_path(const group_vector *groups, const char *path) {
    FOR_EACH(group, *groups)
        if (group->path && strings_equal(group->path, path))
            return group;
    return nullptr;
}
