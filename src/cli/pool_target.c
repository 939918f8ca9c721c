/* The nodes and the name of a new drain. */
#include "cli/pool.h"

#include "cluster/schedulable.h"

#include <ctype.h>

constexpr size_t DEFAULT_NAME_LENGTH_LIMIT = 40;
constexpr size_t SELECTOR_LENGTH_LIMIT = 1024;

int pool_check_selector(struct pool_session *session) {
    if (!session->selector)
        return POOL_FAIL(session, EXIT_USAGE,
                         "--selector is required, such as --selector pool=blue");
    if (strlen(session->selector) > SELECTOR_LENGTH_LIMIT)
        return POOL_FAIL(session, EXIT_USAGE, "--selector is longer than %zu bytes",
                         SELECTOR_LENGTH_LIMIT);
    return EXIT_SUCCESS;
}

static void collect_name(const struct object_sink *sink, const struct object_change *change) {
    string_vector *names = sink->context;
    PUSH(*names, copy_string(change->key));
}

int pool_list_nodes(struct pool_session *session, string_vector *names) {
    struct kind_info info = kinds[KIND_NODE];
    info.type = &k8s__object__descriptor;
    struct object_sink sink = {.info = &info, .apply_change = collect_name, .context = names};
    AUTO_FREE char *escaped = url_escape(session->selector);
    AUTO_FREE char *query = format_string("labelSelector=%s", escaped);
    struct listing listing = {
        .api = &session->base.api, .sink = &sink, .query = query, .partial = true};
    int status = listing_fetch_all(&listing, 1, &session->base.error);
    if (status == 400) {
        error_prefix(&session->base.error,
                     "--selector, which is like pool=blue or 'pool in (a,b),!gpu'");
        return EXIT_USAGE;
    }
    if (!api_succeeded(status))
        return EXIT_FAILURE;
    strings_sort(names);
    if (!names->count)
        return POOL_FAIL(session, EXIT_FAILURE,
                         "no Node matches \"%s\"; see kubectl get nodes --show-labels",
                         session->selector);
    return EXIT_SUCCESS;
}

int pool_check_remaining_nodes(struct pool_session *session, const string_vector *names) {
    if (cluster_has_schedulable_node_besides(session->base.cluster, names))
        return EXIT_SUCCESS;
    FOR_EACH_OBJECT(node, node, session->base.cluster, KIND_NODE)
        if (node->is_listed && !sorted_strings_contain(names, node->object.key))
            return POOL_FAIL(session, EXIT_FAILURE,
                             "\"%s\" leaves no Node that is Ready, schedulable and untainted; add "
                             "the new pool first",
                             session->selector);
    return POOL_FAIL(session, EXIT_FAILURE,
                     "\"%s\" matches every Node, so no Pod could move; add the new pool first",
                     session->selector);
}

/* "pool=blue,zone=a" gives "blue-a", and "pool in (a,b)" gives "pool-in-a-b". */
static char *derive_name(const char *selector) {
    AUTO(strings_release) string_vector terms = {};
    strings_split(&terms, selector);
    byte_vector name = {};
    FOR_EACH(term, terms) {
        const char *equals_sign = strchr(*term, '!') ? nullptr : strrchr(*term, '=');
        bool starts_word = name.count > 0;
        for (const char *cursor = equals_sign ? equals_sign : *term;
             *cursor && name.count < DEFAULT_NAME_LENGTH_LIMIT; cursor++) {
            bool is_kept = isalnum((unsigned char)*cursor) != 0;
            if (is_kept)
                append_string(&name, "%s%c", starts_word ? "-" : "",
                              tolower((unsigned char)*cursor));
            starts_word = !is_kept && name.count;
        }
    }
    if (!name.count)
        append_string(&name, "pool");
    return name.items;
}

static bool is_name_in_use(const struct pool_session *session, const char *name) {
    AUTO_FREE char *shift_name = pool_drain_build_shift_name(name);
    AUTO_FREE char *batch_shift_name = pool_drain_build_batch_shift_name(name);
    return object_table_find(&session->drains, name) ||
           cluster_find(session->base.cluster, KIND_SHIFT, shift_name) ||
           cluster_find(session->base.cluster, KIND_SHIFT, batch_shift_name);
}

int pool_choose_name(struct pool_session *session, char **name) {
    FOR_EACH_ENTRY(pool_drain, drain, &session->drains)
        if (!pool_phase_is_final(drain->status.phase) &&
            strings_equal(drain->spec.node_selector, session->selector))
            return POOL_FAIL(session, EXIT_FAILURE,
                             "the drain %s of %s is unfinished (%s); see zoneproxy pool status %s",
                             drain->object.key, session->selector,
                             pool_phase_names[drain->status.phase], drain->object.key);
    const char *requested = arguments_get_value(session->base.arguments, "name");
    if (requested && is_name_in_use(session, requested))
        return POOL_FAIL(session, EXIT_FAILURE,
                         "a drain or one of its ZoneShifts already has the name %s; choose "
                         "another --name",
                         requested);
    AUTO_FREE char *stem = requested ? copy_string(requested) : derive_name(session->selector);
    *name = copy_string(stem);
    for (unsigned suffix = 2; is_name_in_use(session, *name); suffix++)
        replace_string(name, format_string("%s-%u", stem, suffix));
    return EXIT_SUCCESS;
}
