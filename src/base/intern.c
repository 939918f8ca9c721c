#include "base/intern.h"

#include "base/memory.h"

struct interned_string {
    UT_hash_handle hh;
    uint32_t references;
    char text[];
};

static struct interned_string *strings;

const char *intern_string(const char *text) {
    text = string_or_default(text, "");
    struct interned_string *entry;
    HASH_FIND_STR(strings, text, entry);
    if (!entry) {
        size_t size = strlen(text) + 1;
        entry = allocate_zeroed(1, sizeof(*entry) + size);
        memcpy(entry->text, text, size);
        HASH_ADD_STR(strings, text, entry);
    }
    entry->references++;
    return entry->text;
}

void intern_release(const char *interned) {
    struct interned_string *entry = (void *)(interned - offsetof(struct interned_string, text));
    entry->references--;
    if (entry->references)
        return;
    UNHASH(strings, entry);
    free(entry);
}
