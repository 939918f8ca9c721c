#include "aws/profile.h"

#include "base/file.h"

#include <ctype.h>
#include <ini.h>
#include <stdio.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define PROFILE_PREFIX "profile "

struct profile_search {
    const char *profile;
    char *remaining; /* the unread input, or NULL at its end */
    const char *line;
    bool is_in_profile, has_found_profile;
    json_object *settings;
};

/* `header` follows the opening bracket, and is modified. */
static const char *parse_profile_name(char *header) {
    char *section = trim_whitespace(strsep(&header, "]"));
    if (strncmp(section, PROFILE_PREFIX, strlen(PROFILE_PREFIX)) == 0)
        return trim_whitespace(section + strlen(PROFILE_PREFIX));
    return section;
}

/* libinih truncates section names to 49 bytes, and generated profile names are often longer. The
 * section is therefore tracked here, where the whole header is available. */
static char *read_line(char *buffer, int size, void *context) {
    struct profile_search *search = context;
    if (!search->remaining)
        return nullptr;
    char *line = trim_whitespace(strsep(&search->remaining, "\n"));
    snprintf(buffer, (size_t)size, "%s\n", line);
    search->line = line;
    if (*line == '[')
        search->is_in_profile = strings_equal(parse_profile_name(line + 1), search->profile);
    search->has_found_profile |= search->is_in_profile;
    return buffer;
}

/* A comment starts at "#" or ";" after white space. */
static size_t get_length_without_comment(const char *value) {
    size_t length = 0;
    for (size_t i = 0; value[i]; i++) {
        if (i > length && strchr("#;", value[i]))
            break;
        if (!isspace((unsigned char)value[i]))
            length = i + 1;
    }
    return length;
}

static int on_setting(void *context, const char *section, const char *name, const char *value) {
    struct profile_search *search = context;
    /* libinih also accepts a colon as the separator, which the AWS file format does not. */
    char separator = search->line[strcspn(search->line, "=:")];
    if (!search->is_in_profile || separator != '=')
        return true;
    AUTO_FREE char *key = copy_string(name);
    for (char *character = key; *character; character++)
        *character = (char)tolower((unsigned char)*character);
    if (json_object_object_get(search->settings, key))
        return true;
    bool is_shell_command = strings_equal(key, "credential_process");
    size_t length = is_shell_command ? strlen(value) : get_length_without_comment(value);
    json_object_object_add(search->settings, key,
                           check_allocation(json_object_new_string_len(value, (int)length)));
    return true;
}

bool aws_profile_parse(const char *contents, const char *profile, json_object *settings) {
    if (strncmp(contents, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        contents += strlen(BYTE_ORDER_MARK);
    /* Run-time options of Debian's libinih. A command may contain " ;" and have any length, and an
     * indented line is a setting of its own. */
    ini_allow_inline_comments = false;
    ini_allow_multiline = false;
    ini_use_stack = false;
    ini_max_line = (int)strlen(contents) + 3;
    ini_initial_alloc = ini_max_line;

    AUTO_FREE char *copy = copy_string(contents);
    struct profile_search search = {.profile = profile, .remaining = copy, .settings = settings};
    /* A positive result is the number of a malformed line, which was skipped. */
    if (ini_parse_stream(read_line, &search, on_setting, &search) < 0)
        out_of_memory();
    return search.has_found_profile;
}

/* Reads the file that `variable` names, or else ~/.aws/`default_name`. The result is as for
 * aws_profile_load(). */
static int load_file(const char *variable, const char *default_name, const char *profile,
                     json_object *settings, struct error *error) {
    AUTO_FREE char *default_path =
        format_string("%s/.aws/%s", string_or_default(getenv("HOME"), ""), default_name);
    const char *path = string_or_default(getenv(variable), default_path);
    AUTO(bytes_release) byte_vector contents = {};
    int result = file_read(path, SMALL_FILE_LIMIT, &contents, error);
    /* A service's home directory is often inaccessible. */
    if (result == -ENOENT || (result < 0 && path == default_path))
        return 0;
    if (result < 0)
        return result;
    if (strlen(contents.items) != contents.count)
        return FAIL(error, "%s contains a NUL byte; save it as UTF-8", path);
    return aws_profile_parse(contents.items, profile, settings) ? 1 : 0;
}

int aws_profile_load(const char *profile, json_object *settings, struct error *error) {
    int credentials_result =
        load_file("AWS_SHARED_CREDENTIALS_FILE", "credentials", profile, settings, error);
    if (credentials_result < 0)
        return credentials_result;
    int config_result = load_file("AWS_CONFIG_FILE", "config", profile, settings, error);
    return config_result ? config_result : credentials_result;
}
