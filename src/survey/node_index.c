#include "survey/node_index.h"

#include <inttypes.h>
#include <stdio.h>

constexpr size_t BITS_PER_DIGIT = 4;
static const char digits[] = "0123456789abcdef";

struct node_index node_index_build(const struct cluster *cluster) {
    struct node_index index = {};
    uint64_t hash = 0;
    FOR_EACH_OBJECT(node, node, cluster, KIND_NODE) {
        if (!node->is_listed)
            continue;
        PUSH(index.names, node->object.key);
        hash += hash_string(node->object.key);
    }
    SORT(index.names, compare_strings);
    snprintf(index.digest, sizeof(index.digest), "%016" PRIx64, hash);
    return index;
}

void node_index_release(struct node_index *index) {
    RELEASE(index->names);
}

char *node_bitmap_new(size_t node_count) {
    size_t length = (node_count + BITS_PER_DIGIT - 1) / BITS_PER_DIGIT;
    return memset(allocate_zeroed(length + 1, 1), digits[0], length);
}

static size_t get_digit_value(char digit) {
    const char *match = strchr(digits, digit);
    return match ? (size_t)(match - digits) : 0;
}

void node_bitmap_add(char *bitmap, size_t node_index) {
    char *digit = &bitmap[node_index / BITS_PER_DIGIT];
    *digit = digits[get_digit_value(*digit) | 1U << node_index % BITS_PER_DIGIT];
}

bool node_bitmap_contains(const char *bitmap, size_t node_index) {
    size_t offset = node_index / BITS_PER_DIGIT;
    return offset < strlen(bitmap) &&
           get_digit_value(bitmap[offset]) & 1U << node_index % BITS_PER_DIGIT;
}
