#include "base/document.h"

#include "base/file.h"

#include <stdio.h>
#include <yaml.h>

struct anchor {
    char *name;
    json_object *value;
    size_t value_count, height;
    UT_hash_handle hh;
};

struct builder {
    yaml_parser_t parser;
    yaml_event_t event;
    struct anchor *anchors;
    size_t value_count; /* in the current document or item, with aliases expanded */
    size_t max_depth;   /* the greatest depth under the value being built */
    document_visitor *visit;
    void *context;
    struct error *error;
    bool is_manifest; /* see documents_parse() */
    struct document_options options;
};

/* What the repeated top-level keys of a manifest say about a missing `---`. */
struct object_boundary {
    size_t repeated_kind_line, metadata_count;
};

static int build_value(struct builder *builder, size_t depth, bool is_items, json_object **value);

static size_t get_current_line(const struct builder *builder) {
    return builder->event.start_mark.line + 1;
}

static int read_next_event(struct builder *builder) {
    yaml_event_delete(&builder->event);
    const yaml_parser_t *parser = &builder->parser;
    if (yaml_parser_parse(&builder->parser, &builder->event))
        return 0;
    if (parser->error == YAML_MEMORY_ERROR)
        out_of_memory();
    if (parser->error == YAML_READER_ERROR)
        return FAIL(builder->error, "byte %zu: %s; save the file as UTF-8", parser->problem_offset,
                    parser->problem);
    return FAIL(builder->error, "line %zu, column %zu: %s%s%s", parser->problem_mark.line + 1,
                parser->problem_mark.column + 1, parser->problem, parser->context ? " " : "",
                string_or_default(parser->context, ""));
}

static int check_limits(struct builder *builder, size_t value_count, size_t depth) {
    builder->value_count += value_count;
    if (depth > builder->max_depth)
        builder->max_depth = depth;
    if (depth > DOCUMENT_DEPTH_LIMIT)
        return FAIL(builder->error, "line %zu: nested deeper than the limit of %d levels",
                    get_current_line(builder), DOCUMENT_DEPTH_LIMIT);
    if (builder->value_count > DOCUMENT_VALUE_LIMIT)
        return FAIL(builder->error, "line %zu: more than the limit of %d values, aliases expanded",
                    get_current_line(builder), DOCUMENT_VALUE_LIMIT);
    return 0;
}

static json_object *build_scalar(const yaml_event_t *event) {
    const char *text = (const char *)event->data.scalar.value;
    if (event->data.scalar.plain_implicit &&
        (!*text || strings_equal(text, "~") || strcasecmp(text, "null") == 0))
        return nullptr;
    return check_allocation(json_object_new_string_len(text, (int)event->data.scalar.length));
}

static int build_alias(struct builder *builder, size_t depth, json_object **value) {
    const char *name = (const char *)builder->event.data.alias.anchor;
    struct anchor *anchor;
    HASH_FIND_STR(builder->anchors, name, anchor);
    if (!anchor)
        return FAIL(builder->error, "line %zu: no anchor is named %s", get_current_line(builder),
                    name);
    *value = json_object_get(anchor->value);
    return check_limits(builder, anchor->value_count, depth + anchor->height);
}

static int build_sequence(struct builder *builder, size_t depth, bool is_items, json_object *list) {
    while (read_next_event(builder) == 0) {
        if (builder->event.type == YAML_SEQUENCE_END_EVENT)
            return 0;
        size_t line = get_current_line(builder);
        size_t previous_value_count = builder->value_count;
        AUTO_JSON json_object *item = nullptr;
        if (build_value(builder, depth + 1, false, &item) < 0)
            break;
        if (!is_items || !document_get_string(item, "kind")) {
            json_object_array_add(list, json_object_get(item));
            continue;
        }
        builder->value_count = previous_value_count;
        if (builder->visit(builder->context, item, line, builder->error) < 0)
            break;
    }
    return -EINVAL;
}

/* YAML's `<<` key, as Kubernetes reads it: it replaces the keys before it, and in a list of sources
 * the earlier one wins. */
static void apply_merge_key(json_object *mapping, json_object *source) {
    for (size_t i = document_get_length(source); i > 0; i--)
        apply_merge_key(mapping, json_object_array_get_idx(source, i - 1));
    if (!json_object_is_type(source, json_type_object))
        return;
    json_object_object_foreach(source, key, value)
        json_object_object_add(mapping, key, json_object_get(value));
}

/* See `merge_json_keys`. No other value may share the mappings under `mapping`. */
static void merge_json_member(json_object *mapping, const char *key, json_object *value) {
    json_object *previous = json_object_object_get(mapping, key);
    if (json_object_is_type(previous, json_type_object) &&
        json_object_is_type(value, json_type_object)) {
        json_object_object_foreach(value, member_key, member)
            merge_json_member(previous, member_key, member);
    } else if (value || !previous || json_object_is_type(previous, json_type_array)) {
        json_object_object_add(mapping, key, json_object_get(value));
    }
}

static void add_member(struct builder *builder, json_object *mapping, const char *key,
                       json_object *value) {
    if (strings_equal(key, "<<"))
        apply_merge_key(mapping, value);
    else if (builder->options.merge_json_keys && !builder->anchors)
        merge_json_member(mapping, key, value);
    else
        json_object_object_add(mapping, key, json_object_get(value));
}

static void describe_repeated_key(struct error *message, size_t line, const char *key,
                                  bool is_top_level) {
    bool starts_object =
        is_top_level && (strings_equal(key, "kind") || strings_equal(key, "items"));
    error_set(message, "line %zu: the key \"%s\" appears twice%s", line, key,
              starts_object ? "; is a --- line missing?" : "; its last value is used");
}

static int report_missing_separator(struct builder *builder, size_t line, const char *key) {
    describe_repeated_key(builder->error, line, key, true);
    return -EINVAL;
}

/* Call it for each top-level member of a manifest, before the member is added to `mapping`. */
static int check_boundary(struct builder *builder, struct object_boundary *boundary,
                          json_object *mapping, const char *key, json_object *value, size_t line) {
    json_object *previous;
    if (strings_equal(key, "metadata"))
        boundary->metadata_count++;
    if (!json_object_object_get_ex(mapping, key, &previous))
        return 0;
    bool is_kind = strings_equal(key, "kind");
    if (is_kind)
        boundary->repeated_kind_line = line;
    if (strings_equal(key, "items") || (is_kind && !json_object_equal(previous, value)))
        return report_missing_separator(builder, line, key);
    return 0;
}

static int build_mapping(struct builder *builder, size_t depth, json_object *mapping) {
    bool is_object = builder->is_manifest && depth == 0;
    struct object_boundary boundary = {};
    while (read_next_event(builder) == 0) {
        size_t line = get_current_line(builder);
        if (builder->event.type == YAML_MAPPING_END_EVENT) {
            if (boundary.repeated_kind_line && boundary.metadata_count != 1)
                return report_missing_separator(builder, boundary.repeated_kind_line, "kind");
            return 0;
        }
        if (builder->event.type != YAML_SCALAR_EVENT)
            return FAIL(builder->error, "line %zu: a key must be a scalar", line);
        AUTO_FREE char *key = copy_string((const char *)builder->event.data.scalar.value);
        if (builder->options.warnings && json_object_object_get_ex(mapping, key, nullptr)) {
            struct error warning;
            describe_repeated_key(&warning, line, key, depth == 0);
            PUSH(*builder->options.warnings, copy_string(warning.message));
        }
        AUTO_JSON json_object *value = nullptr;
        if (read_next_event(builder) < 0 ||
            build_value(builder, depth + 1, is_object && strings_equal(key, "items"), &value) < 0 ||
            (is_object && check_boundary(builder, &boundary, mapping, key, value, line) < 0))
            break;
        add_member(builder, mapping, key, value);
    }
    return -EINVAL;
}

static void store_anchor(struct builder *builder, const char *name, json_object *value,
                         size_t value_count, size_t height) {
    struct anchor *anchor;
    HASH_FIND_STR(builder->anchors, name, anchor);
    if (!anchor) {
        anchor = NEW(struct anchor);
        anchor->name = copy_string(name);
        HASH_ADD_STR(builder->anchors, name, anchor);
    }
    json_object_put(anchor->value);
    anchor->value = json_object_get(value);
    anchor->value_count = value_count;
    anchor->height = height;
}

static void clear_anchors(struct builder *builder) {
    FOR_EACH_HASHED(anchor, builder->anchors) {
        UNHASH(builder->anchors, anchor);
        json_object_put(anchor->value);
        free(anchor->name);
        free(anchor);
    }
}

static const yaml_char_t *get_anchor_name(const yaml_event_t *event) {
    switch (event->type) {
    case YAML_SCALAR_EVENT:
        return event->data.scalar.anchor;
    case YAML_SEQUENCE_START_EVENT:
        return event->data.sequence_start.anchor;
    default:
        assert(event->type == YAML_MAPPING_START_EVENT);
        return event->data.mapping_start.anchor;
    }
}

/* Builds the value that starts at the current event. The caller frees it, also on failure. */
static int build_value(struct builder *builder, size_t depth, bool is_items, json_object **value) {
    const yaml_event_t *event = &builder->event;
    if (event->type == YAML_ALIAS_EVENT)
        return build_alias(builder, depth, value);

    const yaml_char_t *name = get_anchor_name(event);
    AUTO_FREE char *anchor = name ? copy_string((const char *)name) : nullptr;
    size_t previous_value_count = builder->value_count;
    size_t previous_max_depth = builder->max_depth;
    builder->max_depth = 0;
    int result = check_limits(builder, 1, depth);
    if (result < 0)
        return result;

    if (event->type == YAML_SCALAR_EVENT) {
        if (event->data.scalar.length > DOCUMENT_STRING_LIMIT)
            return FAIL(builder->error, "line %zu: a value is longer than the limit of %zu MiB",
                        get_current_line(builder), DOCUMENT_STRING_LIMIT >> 20);
        *value = build_scalar(event);
    } else if (event->type == YAML_SEQUENCE_START_EVENT) {
        *value = check_allocation(json_object_new_array_ext(2));
        result = build_sequence(builder, depth, is_items, *value);
    } else {
        *value = check_allocation(json_object_new_object());
        result = build_mapping(builder, depth, *value);
    }
    if (anchor)
        store_anchor(builder, anchor, *value, builder->value_count - previous_value_count,
                     builder->max_depth - depth);
    return result < 0 ? result : check_limits(builder, 0, previous_max_depth);
}

static int build_documents(struct builder *builder) {
    while (read_next_event(builder) == 0) {
        if (builder->event.type == YAML_STREAM_END_EVENT)
            return 0;
        if (builder->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        clear_anchors(builder);
        builder->value_count = 0;
        if (read_next_event(builder) < 0)
            break;
        size_t line = get_current_line(builder);
        AUTO_JSON json_object *document = nullptr;
        if (build_value(builder, 0, false, &document) < 0 ||
            (document && builder->visit(builder->context, document, line, builder->error) < 0))
            break;
    }
    return -EINVAL;
}

static bool parse_surrogate_escape(const char *text, unsigned range_start, unsigned *offset) {
    char digits[5] = "";
    if (text[0] != '\\' || text[1] != 'u')
        return false;
    *offset = (unsigned)strtoul(memcpy(digits, text + 2, 4), nullptr, 16) - range_start;
    return *offset < 0x400;
}

/* JSON writes an emoji as two surrogate escapes, the one part of it that libyaml rejects. */
static void join_surrogate_escapes(byte_vector *text) {
    const char *first = memchr(text->items, '\\', text->count);
    size_t write_index = first ? (size_t)(first - text->items) : text->count;
    for (size_t read_index = write_index; read_index < text->count;) {
        const char *cursor = text->items + read_index;
        unsigned high, low;
        if (*cursor == '\\' && text->count - read_index >= 12 &&
            parse_surrogate_escape(cursor, 0xd800, &high) &&
            parse_surrogate_escape(cursor + 6, 0xdc00, &low)) {
            write_index +=
                (size_t)sprintf(text->items + write_index, "\\U%08x", 0x10000 + (high << 10) + low);
            read_index += 12;
        } else {
            text->items[write_index++] = text->items[read_index++];
        }
    }
    text->count = write_index;
}

static int parse_stream(byte_vector *text, struct builder *builder) {
    if (!text->count)
        return 0;
    join_surrogate_escapes(text);
    if (!yaml_parser_initialize(&builder->parser))
        out_of_memory();
    yaml_parser_set_input_string(&builder->parser, (const unsigned char *)text->items, text->count);
    int result = build_documents(builder);
    clear_anchors(builder);
    yaml_event_delete(&builder->event);
    yaml_parser_delete(&builder->parser);
    return result;
}

int documents_parse(byte_vector *text, document_visitor *visit, void *context,
                    struct error *error) {
    return parse_stream(
        text,
        &(struct builder){.visit = visit, .context = context, .error = error, .is_manifest = true});
}

struct first_document {
    json_object *mapping;
    string_vector *warnings;
};

static int keep_first_mapping(void *context, json_object *value, size_t line, struct error *error) {
    struct first_document *first = context;
    if (!first->mapping && !json_object_is_type(value, json_type_object))
        return FAIL(error, "line %zu: expected a YAML or JSON mapping", line);
    if (!first->mapping)
        first->mapping = json_object_get(value);
    else if (first->warnings)
        PUSH(*first->warnings,
             format_string("line %zu: ignoring this document; only the first one is read", line));
    return 0;
}

int document_load(const char *path, struct document_options options, json_object **document,
                  struct error *error) {
    AUTO(bytes_release) byte_vector text = {};
    int result = file_read(path, SMALL_FILE_LIMIT, &text, error);
    if (result < 0)
        return result;
    bool is_json = text.items[strspn(text.items, " \t\r\n")] == '{';
    options.merge_json_keys = options.merge_json_keys && is_json;
    struct first_document first = {.warnings = options.warnings};
    result = parse_stream(&text, &(struct builder){.visit = keep_first_mapping,
                                                   .context = &first,
                                                   .error = error,
                                                   .options = options});
    AUTO_JSON json_object *mapping = first.mapping;
    if (result < 0)
        return FAIL_WITHIN(error, "%s", path);
    if (!mapping) {
        error_set(error, "%s is empty", path);
        return -ENOENT; /* its writer may not have finished */
    }
    *document = TAKE(mapping);
    return 0;
}
