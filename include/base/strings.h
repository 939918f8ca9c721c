/* Heap-allocated strings, and vectors that own them. */
#pragma once

#include "base/allocation.h"

[[nodiscard, gnu::returns_nonnull]] char *copy_string(const char *string);
[[nodiscard, gnu::returns_nonnull]] PRINTF_LIKE(1) char *format_string(const char *format, ...);
PRINTF_LIKE_LIST(1) char *vformat_string(const char *format, va_list arguments);

/* Frees `*slot` and stores `owned` in it. */
void replace_string(char **slot, char *owned);

static inline bool string_is_empty(const char *string) {
    return !string || !*string;
}

static inline const char *string_or_default(const char *string, const char *fallback) {
    return string_is_empty(string) ? fallback : string;
}

/* NULL equals the empty string. */
static inline bool strings_equal(const char *a, const char *b) {
    return strcmp(a ? a : "", b ? b : "") == 0;
}

/* The form of a noun or verb that agrees with `count`. */
static inline const char *select_plural(size_t count, const char *singular, const char *plural) {
    return count == 1 ? singular : plural;
}

typedef VECTOR(char *) string_vector;

/* Appends to a string that stays NUL-terminated; the NUL is not counted. */
PRINTF_LIKE(2) void append_string(byte_vector *string, const char *format, ...);
void strings_release(string_vector *strings);
/* Removes the first string, which the caller then owns. */
char *strings_pop_front(string_vector *strings);
/* For SORT() and SEARCH() on pointers to strings. */
int compare_strings(const void *a, const void *b);
void strings_sort(string_vector *strings);
bool string_vectors_equal(const string_vector *a, const string_vector *b);
bool strings_contain(const string_vector *strings, const char *string);
/* The same in logarithmic time. `sorted` may be NULL. */
bool sorted_strings_contain(const string_vector *sorted, const char *string);
/* Appends the comma-separated parts of `list`, trimmed. */
void strings_split(string_vector *strings, const char *list);
char *strings_join(const string_vector *strings, const char *separator);
/* "a, b, c and 4 more". */
char *strings_abbreviate(const string_vector *names, size_t limit);

/* At most 63 lower-case letters, digits and hyphens. */
bool is_dns_label(const char *string);
/* Trims white space in place and returns the new start. */
char *trim_whitespace(char *string);
