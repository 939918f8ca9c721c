#include "config/notices.h"

void notices_add_list(string_vector *notices, const string_vector *names, const char *message) {
    if (!names->count)
        return;
    AUTO_FREE char *list = strings_join(names, ", ");
    PUSH(*notices, format_string("%s: %s", message, list));
}
