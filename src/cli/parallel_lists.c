#include "cli/parallel_lists.h"

struct list_state {
    const struct list_request *request;
    struct object_sink sink;
    struct listing listing;
    char *query;
    char *failure;
    bool has_finished;
};

static void apply_change(const struct object_sink *sink, const struct object_change *change) {
    const struct list_request *request = ((struct list_state *)sink->context)->request;
    if (change->type == OBJECT_UPDATED)
        request->visit(request->context, change->message);
}

static void finish_list(struct list_state *state, char *failure) {
    state->has_finished = true;
    state->failure = failure;
}

static void on_list_finished(void *state, const struct api_result *result) {
    finish_list(state, result->failure ? copy_string(result->failure) : nullptr);
}

static void start_list(struct list_state *state, const struct list_request *request,
                       struct api *api) {
    AUTO_FREE char *escaped = url_escape(string_or_default(request->field_selector, ""));
    *state = (struct list_state){
        .request = request,
        .sink = {.info = request->info, .apply_change = apply_change, .context = state},
        .query = format_string("fieldSelector=%s", escaped)};
    state->listing = (struct listing){.api = api,
                                      .sink = &state->sink,
                                      .query = state->query,
                                      .partial = true,
                                      .finished = on_list_finished,
                                      .context = state};
    listing_start(&state->listing, "0");
}

/* Returns whether the list continues. */
static bool enforce_limits(struct list_state *state, usec deadline) {
    if (state->has_finished)
        return false;
    if (state->listing.item_count > PARALLEL_LIST_ITEM_LIMIT)
        finish_list(
            state, format_string("the list was stopped after %zu items", PARALLEL_LIST_ITEM_LIMIT));
    else if (get_monotonic_time() >= deadline)
        finish_list(state, format_string("the list was stopped after %s",
                                         duration_to_string(PARALLEL_LIST_TIMEOUT).text));
    else
        return true;
    listing_stop(&state->listing);
    return false;
}

static void wait_for_lists(struct list_state *states, size_t count) {
    usec deadline = get_monotonic_time() + PARALLEL_LIST_TIMEOUT;
    for (;;) {
        size_t active_count = 0;
        FOR_EACH_IN(state, states, count)
            if (enforce_limits(state, deadline))
                active_count++;
        if (!active_count)
            return;
        loop_check(sd_event_run(loop_get_default(), SECOND));
    }
}

void parallel_lists_fetch(struct cluster_session *session, const struct list_request *requests,
                          size_t count) {
    AUTO_FREE struct list_state *states = allocate_zeroed(count + 1, sizeof(*states));
    for (size_t index = 0; index < count; index++)
        start_list(&states[index], &requests[index], &session->shifts.api);
    wait_for_lists(states, count);
    AUTO(strings_release) string_vector failed_subjects = {};
    FOR_EACH_IN(state, states, count) {
        const char *subject = state->request->subject;
        if (state->failure && !strings_contain(&failed_subjects, subject)) {
            cluster_session_add_unknown(session, "%s: %s", subject, state->failure);
            PUSH(failed_subjects, copy_string(subject));
        }
        listing_stop(&state->listing);
        free(state->query);
        free(state->failure);
    }
}
