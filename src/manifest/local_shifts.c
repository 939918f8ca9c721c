#include "manifest/local_shifts.h"

#include "base/file.h"

#include <stdio.h>

constexpr int FORMAT_VERSION = 1;
constexpr usec RETENTION_PERIOD = 96 * HOUR; /* longer than any return window */

static const char *get_shift_name(json_object *object) {
    return string_or_default(document_get_string(object, "metadata.name"), "");
}

static int apply_shift(struct cluster *cluster, const char *name, json_object *object,
                       struct error *error) {
    AUTO_FREE char *key = format_string(LOCAL_SHIFT_PREFIX "%s", name);
    if (!object) {
        cluster_remove(cluster, KIND_SHIFT, key);
        return 0;
    }
    const void *message = message_from_json(arena_reset(), kinds[KIND_SHIFT].type, object, error);
    return message ? feed_put(cluster, KIND_SHIFT, key, message, error) : -EINVAL;
}

static int load_shift(struct local_shifts *local, json_object *object, struct error *error) {
    if (!json_object_is_type(object, json_type_object))
        return FAIL(error, "expected an object");
    if (local_shifts_find(local, get_shift_name(object)))
        return FAIL(error, "the name \"%s\" is used twice", get_shift_name(object));
    if (apply_shift(local->cluster, get_shift_name(object), object, error) < 0)
        return -EINVAL;
    json_object_array_add(local->shifts, json_object_get(object));
    return 0;
}

/* Loads every valid shift, also if it fails. The error describes the first invalid one. */
static int load_file(struct local_shifts *local, struct error *error) {
    AUTO(bytes_release) byte_vector content = {};
    int result = file_read(local->path, SMALL_FILE_LIMIT, &content, error);
    if (result < 0)
        return result == -ENOENT ? 0 : result;
    AUTO_JSON json_object *stored = json_parse_mapping(content.items, content.count);
    json_object *shifts = document_get(stored, "shifts");
    if (document_get_number(stored, "version") != FORMAT_VERSION ||
        !json_object_is_type(shifts, json_type_array))
        return FAIL(error, "%s is invalid, or was written by a later release", local->path);
    for (size_t index = 0; index < document_get_length(shifts); index++) {
        struct error cause;
        if (load_shift(local, json_object_array_get_idx(shifts, index), &cause) < 0 && result == 0)
            result =
                FAIL(error, "%s is invalid: shifts[%zu]: %s", local->path, index, cause.message);
    }
    return result;
}

void local_shifts_open(struct local_shifts *local, struct cluster *cluster, const char *directory) {
    *local = (struct local_shifts){.cluster = cluster,
                                   .directory = copy_string(directory),
                                   .path = format_string("%s/shifts.json", directory),
                                   .shifts = check_allocation(json_object_new_array())};
    struct error error;
    local->is_file_invalid = load_file(local, &error) < 0;
    if (local->is_file_invalid)
        log_error("%s; continuing %s", error.message,
                  document_get_length(local->shifts) ? "with its valid shifts"
                                                     : "without local shifts");
}

void local_shifts_close(struct local_shifts *local) {
    free(local->directory);
    free(local->path);
    json_object_put(local->shifts);
}

json_object *local_shifts_find(const struct local_shifts *local, const char *name) {
    FOR_EACH_ITEM(object, local->shifts)
        if (strings_equal(get_shift_name(object), name))
            return object;
    return nullptr;
}

static int save_file(struct local_shifts *local, json_object *shifts, struct error *error) {
    AUTO_JSON json_object *stored = check_allocation(json_object_new_object());
    AUTO_FREE char *backup_path = format_string("%s.unreadable", local->path);
    document_set_number(stored, "version", FORMAT_VERSION);
    document_set(stored, "shifts", json_object_get(shifts));
    mkdir(local->directory, 0700);
    if (local->is_file_invalid) {
        if (rename(local->path, backup_path) < 0 && errno != ENOENT)
            return FAIL(error, "cannot rename %s to %s: %s", local->path, backup_path,
                        strerror(errno));
        local->is_file_invalid = false;
    }
    const char *content = json_object_to_json_string_ext(
        stored, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_NOSLASHESCAPE);
    return file_replace(local->path, content, strlen(content), error);
}

static bool is_past_retention(json_object *object) {
    usec expires;
    return timestamp_parse(string_or_default(document_get_string(object, "spec.expiresAt"), ""),
                           &expires) == 0 &&
           expires < get_wall_time() - RETENTION_PERIOD;
}

int local_shifts_put(struct local_shifts *local, const char *name, json_object *object,
                     struct error *error) {
    struct cluster *scratch_cluster = cluster_new(nullptr);
    int result = apply_shift(scratch_cluster, name, object, error);
    cluster_free(scratch_cluster);
    if (result < 0)
        return result;
    AUTO_JSON json_object *shifts = check_allocation(json_object_new_array());
    FOR_EACH_ITEM(other, local->shifts)
        if (!strings_equal(get_shift_name(other), name) && !is_past_retention(other))
            json_object_array_add(shifts, json_object_get(other));
    if (object)
        json_object_array_add(shifts, json_object_get(object));
    result = save_file(local, shifts, error);
    if (result < 0)
        return result;

    FOR_EACH_ITEM(other, local->shifts)
        if (is_past_retention(other))
            apply_shift(local->cluster, get_shift_name(other), nullptr, error);
    apply_shift(local->cluster, name, object, error);
    json_object_put(local->shifts);
    local->shifts = TAKE(shifts);
    return 0;
}
