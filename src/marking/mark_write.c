#include "marking/mark_write.h"

static void set_annotation(struct api_write *write, const char *key, const char *stored,
                           const char *value) {
    /* A JSON pointer writes the key's slash as ~1. */
    int prefix_length = (int)strcspn(key, "/");
    AUTO_FREE char *path = format_string("/metadata/annotations/%.*s~1%s", prefix_length, key,
                                         key + prefix_length + 1);
    if (value)
        api_write_add_operation(write, "add", path, json_object_new_string(value));
    else if (stored)
        api_write_add_operation(write, "remove", path, nullptr);
}

void mark_write_init(struct api_write *write, const struct slice *slice,
                     const struct mark_annotations *annotations) {
    const struct slice_details *details = slice->details;
    api_write_init(write, WRITE_JSON_PATCH, KIND_SLICE, slice->object.key, details->version);
    if (!details->has_annotation_map)
        api_write_add_operation(write, "add", "/metadata/annotations", json_object_new_object());
    set_annotation(write, SHIFTED_ZONES_ANNOTATION, details->annotations.zones, annotations->zones);
    set_annotation(write, SHIFTED_NODES_ANNOTATION, details->annotations.nodes, annotations->nodes);
    set_annotation(write, SHIFTED_UNTIL_ANNOTATION, details->annotations.until, annotations->until);
    FOR_EACH(index, details->marked_indexes) {
        json_object *conditions = check_allocation(json_object_new_object());
        document_set_bool(conditions, "ready", true);
        document_set_bool(conditions, "serving", true);
        document_set_bool(conditions, "terminating", false);
        AUTO_FREE char *path = format_string("/endpoints/%u/conditions", *index);
        api_write_add_operation(write, "replace", path, conditions);
    }
}
