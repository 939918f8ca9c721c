#include "base/allocation.h"

#include <stdio.h>
#include <unistd.h>

void out_of_memory() {
    fputs("zoneproxy: out of memory; the rules in the kernel stay as they are\n", stderr);
    _exit(EXIT_FAILURE);
}

void *check_allocation(void *allocated) {
    if (!allocated)
        out_of_memory();
    return allocated;
}

void *allocate_zeroed(size_t count, size_t size) {
    return check_allocation(calloc(count ? count : 1, size ? size : 1));
}

void *copy_bytes(const void *bytes, size_t size) {
    void *copy = check_allocation(malloc(size ? size : 1));
    return size ? memcpy(copy, bytes, size) : copy;
}

void *vector_grow(void *items, uint32_t *capacity, size_t min_capacity, size_t item_size) {
    size_t doubled = (size_t)*capacity * 2;
    size_t new_capacity = min_capacity > doubled ? min_capacity : doubled;
    if (new_capacity > UINT32_MAX)
        out_of_memory();
    *capacity = (uint32_t)new_capacity;
    return check_allocation(reallocarray(items, new_capacity ? new_capacity : 1, item_size));
}

void bytes_release(byte_vector *bytes) {
    RELEASE(*bytes);
}

uint32_t remove_adjacent_duplicates(void *items, uint32_t count, size_t item_size,
                                    int (*compare)(const void *, const void *)) {
    char *bytes = items;
    uint32_t kept_count = 0;
    for (size_t index = 0; index < count; index++) {
        const char *item = bytes + index * item_size;
        if (kept_count && compare(bytes + (kept_count - 1) * item_size, item) == 0)
            continue;
        memmove(bytes + kept_count * item_size, item, item_size);
        kept_count++;
    }
    return kept_count;
}
