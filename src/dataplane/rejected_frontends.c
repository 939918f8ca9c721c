#include "dataplane/rejected_frontends.h"

#include "base/event_log.h"
#include "dataplane/trial.h"

struct search {
    struct mnl_socket *socket;
    const struct table *table;
    frontend_vector *found;
};

static void log_rejection(const struct frontend *frontend, const char *service,
                          const struct error *error) {
    AUTO_FREE char *name = frontend_to_string(frontend);
    event_log_append(LOG_ERR, "repair", "excluding %s of Service %s until it changes: %s", name,
                     service, error->message);
}

static void bisect_frontends(const struct search *search,
                             const struct installed_frontend *const *frontends, size_t count) {
    struct error error;
    if (!count || !is_permanent_error(trial_check_frontends(search->socket, search->table,
                                                            frontends, count, &error)))
        return;
    if (count > 1) {
        bisect_frontends(search, frontends, count / 2);
        bisect_frontends(search, frontends + count / 2, count - count / 2);
        return;
    }
    log_rejection(&frontends[0]->frontend, frontends[0]->state.comment, &error);
    PUSH(*search->found, frontends[0]->frontend);
}

void rejected_frontends_search(struct rejected_frontends *rejected, struct mnl_socket *socket,
                               const struct table *table, frontend_vector *found) {
    struct error error;
    if (trial_check_frontends(socket, table, nullptr, 0, &error) < 0)
        return;
    installed_frontend_vector frontends = {};
    FOR_EACH_HASHED(installed, table->frontends)
        PUSH(frontends, installed);
    size_t previous_count = found->count;
    bisect_frontends(&(struct search){.socket = socket, .table = table, .found = found},
                     frontends.items, frontends.count);
    RELEASE(frontends);
    for (size_t index = previous_count; index < found->count; index++) {
        PUSH(rejected->frontends, found->items[index]);
        rejected->total_count++;
    }
    frontends_sort_unique(&rejected->frontends);
}

static void remove_rejection(struct rejected_frontends *rejected, const struct frontend *frontend) {
    struct frontend *entry = frontends_find(&rejected->frontends, frontend);
    if (!entry)
        return;
    rejected->frontends.count--;
    memmove(entry, entry + 1,
            (size_t)(rejected->frontends.items + rejected->frontends.count - entry) *
                sizeof(*entry));
}

static bool is_accepted(struct rejected_frontends *rejected, struct mnl_socket *socket,
                        const struct route_update *entry) {
    struct error error;
    if (!frontends_find(&rejected->frontends, &entry->route->frontend))
        return true;
    if (!entry->has_service_changed)
        return false;
    if (is_permanent_error(trial_check_route(socket, entry->route, &error))) {
        log_rejection(&entry->route->frontend, route_get_service_key(entry->route), &error);
        rejected->total_count++;
        return false;
    }
    remove_rejection(rejected, &entry->route->frontend);
    return true;
}

struct plan_update rejected_frontends_filter(struct rejected_frontends *rejected,
                                             struct mnl_socket *socket,
                                             const struct plan_update *update) {
    struct plan_update filtered = {.has_new_weights = update->has_new_weights,
                                   .transitions = update->transitions};
    FOR_EACH(frontend, update->removed) {
        remove_rejection(rejected, frontend);
        PUSH(filtered.removed, *frontend);
    }
    FOR_EACH(entry, update->routes)
        if (is_accepted(rejected, socket, entry))
            PUSH(filtered.routes, *entry);
    return filtered;
}
