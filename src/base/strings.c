#include "base/strings.h"

#include <ctype.h>
#include <stdio.h>

char *copy_string(const char *string) {
    return check_allocation(strdup(string ? string : ""));
}

char *vformat_string(const char *format, va_list arguments) {
    char *string;
    return check_allocation(vasprintf(&string, format, arguments) < 0 ? nullptr : string);
}

char *format_string(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *string = vformat_string(format, arguments);
    va_end(arguments);
    return string;
}

void replace_string(char **slot, char *owned) {
    free(*slot);
    *slot = owned;
}

void append_string(byte_vector *string, const char *format, ...) {
    RESERVE(*string, 64);
    for (;;) {
        size_t available_size = string->capacity - string->count;
        va_list arguments;
        va_start(arguments, format);
        size_t length =
            (size_t)vsnprintf(string->items + string->count, available_size, format, arguments);
        va_end(arguments);
        if (length < available_size) {
            string->count += length;
            return;
        }
        RESERVE(*string, length + 1);
    }
}

void strings_release(string_vector *strings) {
    FOR_EACH(string, *strings)
        free(*string);
    RELEASE(*strings);
}

char *strings_pop_front(string_vector *strings) {
    assert(strings->count > 0);
    char *first = strings->items[0];
    strings->count--;
    memmove(strings->items, strings->items + 1, strings->count * sizeof(char *));
    return first;
}

int compare_strings(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void strings_sort(string_vector *strings) {
    SORT(*strings, compare_strings);
}

bool string_vectors_equal(const string_vector *a, const string_vector *b) {
    for (size_t i = 0; i < a->count && i < b->count; i++)
        if (!strings_equal(a->items[i], b->items[i]))
            return false;
    return a->count == b->count;
}

bool sorted_strings_contain(const string_vector *sorted, const char *string) {
    return sorted && SEARCH(*sorted, &string, compare_strings);
}

bool strings_contain(const string_vector *strings, const char *string) {
    FOR_EACH(candidate, *strings)
        if (strings_equal(*candidate, string))
            return true;
    return false;
}

void strings_split(string_vector *strings, const char *list) {
    AUTO_FREE char *copy = copy_string(list);
    for (char *rest = *copy ? copy : nullptr; rest;)
        PUSH(*strings, copy_string(trim_whitespace(strsep(&rest, ","))));
}

char *strings_join(const string_vector *strings, const char *separator) {
    byte_vector joined = {};
    FOR_EACH(string, *strings)
        append_string(&joined, "%s%s", string == strings->items ? "" : separator, *string);
    return joined.items ? joined.items : copy_string("");
}

char *strings_abbreviate(const string_vector *names, size_t limit) {
    if (names->count <= limit)
        return strings_join(names, ", ");
    string_vector shown = {.items = names->items, .count = limit};
    AUTO_FREE char *first = strings_join(&shown, ", ");
    return format_string("%s and %zu more", first, names->count - limit);
}

bool is_dns_label(const char *string) {
    size_t length = strspn(string, "abcdefghijklmnopqrstuvwxyz0123456789-");
    return !string[length] && length <= 63;
}

char *trim_whitespace(char *string) {
    while (isspace((unsigned char)*string))
        string++;
    size_t length = strlen(string);
    while (length && isspace((unsigned char)string[length - 1]))
        string[--length] = '\0';
    return string;
}
