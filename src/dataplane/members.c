#include "dataplane/members.h"

static int compare_members(const void *a, const void *b) {
    return address_compare(&((const struct member *)a)->address,
                           &((const struct member *)b)->address);
}

/* Leaves one change for each address. */
static void sum_changes(struct members *members) {
    SORT(members->changes, compare_members);
    uint32_t kept_count = 0;
    FOR_EACH(change, members->changes) {
        struct member *last = kept_count ? &members->changes.items[kept_count - 1] : nullptr;
        if (last && address_equal(&last->address, &change->address))
            last->references += change->references;
        else
            members->changes.items[kept_count++] = *change;
    }
    members->changes.count = kept_count;
}

static void remove_unreferenced(struct members *members) {
    uint32_t kept_count = 0;
    FOR_EACH(member, members->sorted)
        if (member->references)
            members->sorted.items[kept_count++] = *member;
    members->sorted.count = kept_count;
}

/* Merges from the back, in place. */
static void insert_members(struct members *members, const struct member *added, size_t count) {
    RESERVE(members->sorted, count);
    struct member *items = members->sorted.items;
    size_t old_count = members->sorted.count;
    members->sorted.count += count;
    while (count) {
        size_t index = old_count + count - 1;
        if (old_count && compare_members(&items[old_count - 1], &added[count - 1]) > 0) {
            old_count--;
            items[index] = items[old_count];
        } else {
            count--;
            items[index] = added[count];
        }
    }
}

void members_apply_changes(struct members *members, member_visitor *visit, void *context) {
    size_t added_count = 0, removed_count = 0;
    sum_changes(members);
    FOR_EACH(change, members->changes) {
        struct member *member = SEARCH(members->sorted, change, compare_members);
        if (member)
            member->references += change->references;
        if (member && !member->references) {
            removed_count++;
            visit(context, &change->address, -1);
        } else if (!member && change->references) {
            members->changes.items[added_count++] = *change;
            visit(context, &change->address, 1);
        }
    }
    if (removed_count)
        remove_unreferenced(members);
    if (added_count)
        insert_members(members, members->changes.items, added_count);
    RELEASE(members->changes);
}

void members_release(struct members *members) {
    RELEASE(members->sorted);
    RELEASE(members->changes);
}
