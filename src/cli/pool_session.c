/* Reads, selects and writes NodePoolDrains for the `pool` commands. */
#include "cli/pool.h"

static int list_drains(struct pool_session *session) {
    struct object_sink sink = object_table_make_sink(&session->drains, &pool_drain_kind);
    struct listing listing = {.api = &session->base.api, .sink = &sink};
    int status = listing_fetch_all(&listing, 1, &session->base.error);
    if (status == 404)
        return POOL_FAIL(
            session, EXIT_FAILURE,
            "this cluster has no NodePoolDrain resource; run kubectl apply -f deploy/crd.yaml");
    if (status == 403)
        error_prefix(&session->base.error, "this needs the role in deploy/rbac.yaml");
    return api_succeeded(status) ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* In this order, a shift that a status counts on is missing only if it has been deleted. */
int pool_session_refresh(struct pool_session *session) {
    int status = list_drains(session);
    return status == EXIT_SUCCESS ? shift_session_refresh(&session->base) : status;
}

int pool_session_write(struct pool_session *session, const char *method, const char *name,
                       json_object *body, const struct pool_drain **stored) {
    AUTO_FREE char *path = kind_info_build_path(&pool_drain_kind, name);
    AUTO_JSON json_object *reply = nullptr;
    if (!api_succeeded(
            api_call(&session->base.api, method, path, body, &reply, &session->base.error)))
        return EXIT_FAILURE;
    struct object_sink sink = object_table_make_sink(&session->drains, &pool_drain_kind);
    sink_feed_json(&sink, reply, false);
    *stored = object_table_find(&session->drains,
                                string_or_default(document_get_string(reply, "metadata.name"), ""));
    return *stored ? EXIT_SUCCESS
                   : POOL_FAIL(session, EXIT_FAILURE, "the reply is not a NodePoolDrain");
}

const struct shift *pool_session_find_shift(const struct pool_session *session, const char *name) {
    const struct shift *shift = cluster_find(session->base.cluster, KIND_SHIFT, name);
    return shift && strings_equal(shift->source, POOL_DRAIN_SOURCE) ? shift : nullptr;
}

int pool_check_drain_reference(struct pool_session *session) {
    if (session->base.operand && session->selector)
        return POOL_FAIL(session, EXIT_USAGE, "give at most one of a name and --selector");
    if (session->base.operand && !*session->base.operand)
        return POOL_FAIL(session, EXIT_USAGE, "the name of the drain is empty");
    return EXIT_SUCCESS;
}

static bool is_referenced(const struct pool_session *session, const struct pool_drain *drain) {
    if (session->base.operand)
        return strings_equal(drain->object.key, session->base.operand);
    return !session->selector || strings_equal(drain->spec.node_selector, session->selector);
}

/* Active drains come first: the one that has started, then the others in the order in which
 * they will. The remaining drains follow, newest first. */
static int compare_by_relevance(const void *a, const void *b) {
    const struct pool_drain *left = *(const struct pool_drain *const *)a;
    const struct pool_drain *right = *(const struct pool_drain *const *)b;
    if (drain_is_active(left) != drain_is_active(right))
        return drain_is_active(left) ? -1 : 1;
    int order = compare_drain_ages(a, b);
    if (!drain_is_active(left))
        return -order;
    if (pool_drain_is_in_progress(left) != pool_drain_is_in_progress(right))
        return pool_drain_is_in_progress(left) ? -1 : 1;
    return order;
}

static char *describe_drains(const struct pool_session *session) {
    AUTO(strings_release) string_vector descriptions = {};
    FOR_EACH_ENTRY(pool_drain, drain, &session->drains)
        PUSH(descriptions,
             format_string("%s (%s, %s)", drain->object.key, drain->spec.node_selector,
                           pool_phase_names[drain->status.phase]));
    return strings_abbreviate(&descriptions, 10);
}

int pool_session_select_drain(struct pool_session *session, bool is_strict,
                              const struct pool_drain **selected) {
    VECTOR(const struct pool_drain *) matches = {};
    unsigned unfinished_count = 0; /* includes those that are rolling back */
    FOR_EACH_ENTRY(pool_drain, drain, &session->drains) {
        if (!is_referenced(session, drain))
            continue;
        PUSH(matches, drain);
        if (!pool_phase_is_final(drain->status.phase))
            unfinished_count++;
    }
    SORT(matches, compare_by_relevance);
    AUTO_FREE const struct pool_drain **drains = matches.items;
    if (!session->drains.entries)
        return POOL_FAIL(session, EXIT_FAILURE,
                         "there is no drain; zoneproxy pool drain --selector LABELS starts one");
    AUTO_FREE char *choices = describe_drains(session);
    if (!matches.count)
        return POOL_FAIL(session, EXIT_FAILURE, "no drain has the %s \"%s\"; the drains are: %s",
                         session->selector ? "selector" : "name",
                         string_or_default(session->selector, session->base.operand), choices);
    if (is_strict && unfinished_count > 1)
        return POOL_FAIL(session, EXIT_USAGE, "several drains are unfinished, so name one: %s",
                         choices);
    *selected = drains[0];
    return EXIT_SUCCESS;
}

int pool_session_run(const struct arguments *arguments, pool_step *check, pool_step *action) {
    struct pool_session session = {.spec = check_allocation(json_object_new_object()),
                                   .drains = {.type = &pool_drain_entry_type}};
    int status = shift_session_open(&session.base, arguments);
    if (status == EXIT_SUCCESS)
        status = pool_parse_flags(&session);
    if (status == EXIT_SUCCESS)
        status = check(&session);
    if (status == EXIT_SUCCESS)
        status = shift_session_connect(&session.base);
    if (status == EXIT_SUCCESS)
        status = list_drains(&session);
    if (status == EXIT_SUCCESS)
        status = action(&session);
    object_table_clear(&session.drains);
    json_object_put(session.spec);
    return shift_session_close(&session.base, status);
}
