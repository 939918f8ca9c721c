/* The addresses of a set that several frontends contribute to. It is a sorted array, because a hash
 * table would take five times the memory. */
#pragma once

#include "base/address.h"

struct member {
    struct address address;
    int32_t references;
};

struct members {
    VECTOR(struct member) sorted, changes;
};

/* `change` is 1 for an address that was added, and -1 for one that was removed. */
typedef void member_visitor(void *context, const struct address *address, int32_t change);

static inline void members_add_change(struct members *members, const struct address *address,
                                      int32_t change) {
    PUSH(members->changes, (struct member){.address = *address, .references = change});
}

void members_apply_changes(struct members *members, member_visitor *visit, void *context);
void members_release(struct members *members);
