/* Allocation and vectors. Running out of memory ends the process: the kernel keeps the installed
 * rules, and the service manager starts a fresh agent. */
#pragma once

#include <assert.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

[[noreturn]] void out_of_memory();

#define PRINTF_LIKE(format_index) [[gnu::format(printf, format_index, (format_index) + 1)]]
#define PRINTF_LIKE_LIST(format_index) [[gnu::format(printf, format_index, 0)]]
#define AUTO(destructor) [[gnu::cleanup(destructor)]]
#define AUTO_FREE AUTO(free_indirect)
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* Returns `allocated`, the result of a library's constructor, or exits if it is NULL. */
[[gnu::returns_nonnull]] void *check_allocation(void *allocated);
[[nodiscard, gnu::returns_nonnull]] void *allocate_zeroed(size_t count, size_t size);
[[nodiscard, gnu::returns_nonnull]] void *copy_bytes(const void *bytes, size_t size);

#define NEW(type) ((type *)allocate_zeroed(1, sizeof(type)))

static inline void free_indirect(void *pointer) {
    free(*(void **)pointer);
}

/* Moves a pointer out of a variable that would free it. */
#define TAKE(pointer) ((typeof(pointer))move_pointer(&(pointer)))

static inline void *move_pointer(void *variable) {
    void *pointer = *(void **)variable;
    *(void **)variable = nullptr;
    return pointer;
}

/* A dynamic array, empty when zero-initialized. The counts are 32-bit because every Service has
 * several vectors. */
#define VECTOR(type)                                                                               \
    struct {                                                                                       \
        type *items;                                                                               \
        uint32_t count, capacity;                                                                  \
    }

[[nodiscard, gnu::returns_nonnull]] void *vector_grow(void *items, uint32_t *capacity,
                                                      size_t min_capacity, size_t item_size);

#define RESERVE(vector, extra)                                                                     \
    (!(vector).items || (size_t)(vector).count + (extra) > (vector).capacity                       \
         ? (void)((vector).items =                                                                 \
                      vector_grow((vector).items, &(vector).capacity,                              \
                                  (size_t)(vector).count + (extra), sizeof(*(vector).items)))      \
         : (void)0)
#define PUSH(vector, ...) (RESERVE(vector, 1), (vector).items[(vector).count++] = (__VA_ARGS__))
#define APPEND(vector, source, length)                                                             \
    (RESERVE(vector, length),                                                                      \
     memcpy((vector).items + (vector).count, source, (length) * sizeof(*(vector).items)),          \
     (vector).count += (length))
#define RELEASE(vector) (free((vector).items), memset(&(vector), 0, sizeof(vector)))
#define SORT(vector, compare)                                                                      \
    ((vector).count > 1 ? qsort((vector).items, (vector).count, sizeof(*(vector).items), compare)  \
                        : (void)0)

/* Sorts, and keeps one of each run of equal items. */
#define SORT_UNIQUE(vector, compare)                                                               \
    (SORT(vector, compare), (vector).count = remove_adjacent_duplicates(                           \
                                (vector).items, (vector).count, sizeof(*(vector).items), compare))
/* Binary search. Returns the item that equals `*key`, or NULL. */
#define SEARCH(vector, key, compare)                                                               \
    ((typeof((vector).items))((vector).count ? bsearch(key, (vector).items, (vector).count,        \
                                                       sizeof(*(vector).items), compare)           \
                                             : nullptr))

/* Returns the new count. */
uint32_t remove_adjacent_duplicates(void *items, uint32_t count, size_t item_size,
                                    int (*compare)(const void *, const void *));

#define FOR_EACH_IN(item, array, length)                                                           \
    for (typeof(*(array)) *item = (array), *item##_end = item ? item + (length) : nullptr;         \
         item != item##_end; item++)
#define FOR_EACH(item, vector) FOR_EACH_IN(item, (vector).items, (vector).count)

typedef VECTOR(char) byte_vector;

void bytes_release(byte_vector *bytes);
