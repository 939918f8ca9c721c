#include "manifest/manifest_store.h"

#include <strings.h>

#define KIND_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-"

constexpr size_t LIST_SUFFIX_LENGTH = sizeof("List") - 1;

/* One occurrence of an object in a file. */
struct definition {
    struct stored_object *object;
    struct definition *prev, *next;
    const struct manifest_file *file;
    size_t line;
    enum kind kind;
    char *key;
    char *decode_error; /* NULL if it was decoded */
    byte_vector packed; /* the known fields, as protobuf */
};

struct stored_object {
    char *identity;
    enum kind kind;
    struct definition *definitions; /* the first one is active */
    byte_vector applied;            /* the `packed` last stored in the cluster */
    bool is_dirty;
    UT_hash_handle hh;
};

struct parser {
    struct manifest_store *store;
    const struct manifest_file *file;
    VECTOR(struct definition *) definitions;
};

static void free_definition(struct definition *definition) {
    free(definition->key);
    free(definition->decode_error);
    RELEASE(definition->packed);
    free(definition);
}

/* Ignores case, so that the caller can tell a misspelling from an unknown kind. */
static int find_kind(const char *name, size_t length, const char *api_version) {
    for (enum kind kind = 0; kind < KIND_COUNT; kind++) {
        /* Other groups use these names too, such as Knative's Service. */
        const char *known_version = kinds[kind].api_version, *slash = strchr(known_version, '/');
        bool same_group =
            string_is_empty(api_version) ||
            (slash ? strncmp(api_version, known_version, (size_t)(slash - known_version + 1)) == 0
                   : !strchr(api_version, '/'));
        if (strlen(kinds[kind].name) == length &&
            strncasecmp(name, kinds[kind].name, length) == 0 && same_group)
            return (int)kind;
    }
    return -1;
}

static void parse_object(struct parser *parser, enum kind kind, json_object *value, size_t line) {
    struct definition *definition = NEW(struct definition);
    *definition = (struct definition){.file = parser->file, .line = line, .kind = kind};
    definition->key = object_build_key(kind, document_get_string(value, "metadata.namespace"),
                                       document_get_string(value, "metadata.name"));
    struct error error;
    const ProtobufCMessage *message =
        message_from_json(arena_reset(), kinds[kind].type, value, &error);
    if (message) {
        RESERVE(definition->packed, protobuf_c_message_get_packed_size(message));
        definition->packed.count =
            protobuf_c_message_pack(message, (uint8_t *)definition->packed.items);
    } else {
        definition->decode_error = copy_string(error.message);
    }
    PUSH(parser->definitions, definition);
}

static int parse_document(void *context, json_object *value, size_t line, struct error *error) {
    struct parser *parser = context;
    const char *name = document_get_string(value, "kind"),
               *version = document_get_string(value, "apiVersion");
    bool is_array = json_object_is_type(value, json_type_array);
    /* It may be a truncated object. Failing the file keeps its objects from being deleted. */
    if (!is_array && string_is_empty(name))
        return FAIL(error, "line %zu: this is not a Kubernetes object, because it has no kind%s",
                    line,
                    version ? "" : "; look for a // comment, or a colon without a plain space");
    size_t length = 0;
    bool is_list = true;
    int kind = -1;
    if (!is_array) {
        length = strlen(name);
        is_list = length >= LIST_SUFFIX_LENGTH &&
                  strings_equal(name + length - LIST_SUFFIX_LENGTH, "List");
        kind = find_kind(name, is_list ? length - LIST_SUFFIX_LENGTH : length, version);
    }
    if (kind >= 0 && strncmp(name, kinds[kind].name, strlen(kinds[kind].name)) != 0)
        return FAIL(error, "line %zu: kind \"%s\" is spelled %s", line, name, kinds[kind].name);
    if (length && strspn(name, KIND_CHARACTERS) < length)
        return FAIL(error, "line %zu: kind \"%s\" may contain only letters and digits", line, name);
    if (!is_list) {
        if (kind >= 0)
            parse_object(parser, (enum kind)kind, value, line);
        else
            log_debug("%s:%zu: ignoring a %s", parser->file->path, line, name);
        return 0;
    }
    json_object *items = is_array ? value : document_get(value, "items");
    FOR_EACH_ITEM(item, items) {
        if (kind >= 0)
            parse_object(parser, (enum kind)kind, item, line);
        else if ((is_array || length == LIST_SUFFIX_LENGTH) &&
                 parse_document(parser, item, line, error) < 0)
            return -EINVAL;
    }
    return 0;
}

static void mark_dirty(struct manifest_store *store, struct stored_object *object) {
    if (!object->is_dirty)
        PUSH(store->dirty_objects, object);
    object->is_dirty = true;
}

/* As with kubectl apply, the last definition takes precedence. */
static int compare_definitions(const struct definition *a, const struct definition *b) {
    int order = strcmp(b->file->path, a->file->path);
    return order ? order : COMPARE(b->line, a->line);
}

static void add_definition(struct manifest_store *store, struct definition *definition) {
    AUTO_FREE char *identity =
        format_string("%s %s", kinds[definition->kind].name, definition->key);
    HASH_FIND_STR(store->objects, identity, definition->object);
    if (!definition->object) {
        definition->object = NEW(struct stored_object);
        definition->object->identity = copy_string(identity);
        definition->object->kind = definition->kind;
        HASH_ADD_STR(store->objects, identity, definition->object);
    }
    DL_INSERT_INORDER(definition->object->definitions, definition, compare_definitions);
    mark_dirty(store, definition->object);
}

void manifest_store_drop(struct manifest_store *store, struct manifest_file *file) {
    FOR_EACH(entry, file->definitions) {
        struct definition *definition = *entry;
        DL_DELETE(definition->object->definitions, definition);
        mark_dirty(store, definition->object);
        free_definition(definition);
    }
    RELEASE(file->definitions);
}

int manifest_store_read(struct manifest_store *store, struct manifest_file *file,
                        byte_vector *content, struct error *error) {
    struct parser parser = {.store = store, .file = file};
    int result = documents_parse(content, parse_document, &parser, error);
    if (result < 0)
        error_prefix(error, "skipping %s", file->path);
    else
        manifest_store_drop(store, file);
    FOR_EACH(definition, parser.definitions) {
        if (result < 0) {
            free_definition(*definition);
        } else {
            add_definition(store, *definition);
            PUSH(file->definitions, *definition);
        }
    }
    RELEASE(parser.definitions);
    return result;
}

static void apply_definition(struct manifest_store *store, struct stored_object *object) {
    const struct definition *definition = object->definitions;
    const byte_vector *packed = &definition->packed;
    if (definition->next && !definition->file->missing_since &&
        !definition->next->file->missing_since)
        log_warning("%s is in both %s:%zu and %s:%zu; using the latter", object->identity,
                    definition->next->file->path, definition->next->line, definition->file->path,
                    definition->line);
    if (packed->count && packed->count == object->applied.count &&
        memcmp(packed->items, object->applied.items, packed->count) == 0)
        return;
    struct error error;
    if (definition->decode_error) {
        error_set(&error, "%s", definition->decode_error);
    } else {
        const void *message = check_allocation(
            message_unpack(arena_reset(), kinds[object->kind].type, packed->items, packed->count));
        if (feed_put(store->cluster, object->kind, definition->key, message, &error) == 0) {
            RELEASE(object->applied);
            APPEND(object->applied, packed->items, packed->count);
            return;
        }
    }
    AUTO_FREE char *origin = format_string("%s:%zu", definition->file->path, definition->line);
    feed_skip(store->cluster, object->kind, definition->key, origin, &error);
    store->error_count++;
}

void manifest_store_apply(struct manifest_store *store) {
    FOR_EACH(entry, store->dirty_objects) {
        struct stored_object *object = *entry;
        object->is_dirty = false;
        if (object->definitions) {
            apply_definition(store, object);
            continue;
        }
        cluster_remove(store->cluster, object->kind, strchr(object->identity, ' ') + 1);
        UNHASH(store->objects, object);
        RELEASE(object->applied);
        free(object->identity);
        free(object);
    }
    RELEASE(store->dirty_objects);
}
