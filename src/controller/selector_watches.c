#include "controller/selector_watches.h"

#include "kube/reflector.h"

struct selector_watch {
    char *selector, *query;
    struct cluster *matching_nodes;
    struct reflector reflector;
    UT_hash_handle hh;
};

static void ensure_watch(struct selector_watches *watches, const char *selector) {
    struct selector_watch *watch;
    HASH_FIND_STR(watches->by_selector, selector, watch);
    if (watch)
        return;
    AUTO_FREE char *escaped = url_escape(selector);
    watch = NEW(struct selector_watch);
    watch->selector = copy_string(selector);
    watch->query = format_string("labelSelector=%s", escaped);
    watch->matching_nodes = cluster_new(nullptr);
    watch->matching_nodes->changed = watches->changed;
    watch->reflector = (struct reflector){.listing = {.api = watches->api,
                                                      .cluster = watch->matching_nodes,
                                                      .kind = KIND_NODE,
                                                      .query = watch->query},
                                          .synced_changed = watches->changed};
    reflector_start(&watch->reflector);
    HASH_ADD_STR(watches->by_selector, selector, watch);
}

static void remove_watch(struct selector_watches *watches, struct selector_watch *watch) {
    reflector_stop(&watch->reflector);
    cluster_free(watch->matching_nodes);
    UNHASH(watches->by_selector, watch);
    free(watch->selector);
    free(watch->query);
    free(watch);
}

static void release_matches(selector_match_vector *matches) {
    FOR_EACH(match, *matches) {
        free(match->selector);
        strings_release(&match->node_names);
    }
    RELEASE(*matches);
}

static bool is_selector_rejected(const struct selector_watch *watch) {
    return watch->reflector.is_failing && watch->reflector.failure_status == 400 &&
           !watch->reflector.has_synced;
}

static void append_match(selector_match_vector *matches, const struct selector_watch *watch) {
    AUTO(strings_release) string_vector zones = {};
    struct selector_match match = {.selector = copy_string(watch->selector),
                                   .is_invalid = is_selector_rejected(watch)};
    cluster_list_zones_and_nodes(watch->matching_nodes, &zones, &match.node_names);
    PUSH(*matches, match);
}

void selector_watches_update(struct selector_watches *watches, const string_vector *selectors) {
    FOR_EACH(selector, *selectors)
        ensure_watch(watches, *selector);
    release_matches(&watches->matches);
    FOR_EACH_HASHED(watch, watches->by_selector) {
        cluster_discard_changes(watch->matching_nodes);
        if (!strings_contain(selectors, watch->selector))
            remove_watch(watches, watch);
        else if (watch->reflector.has_synced || is_selector_rejected(watch))
            append_match(&watches->matches, watch);
    }
}

void selector_watches_stop(struct selector_watches *watches) {
    FOR_EACH_HASHED(watch, watches->by_selector)
        remove_watch(watches, watch);
    release_matches(&watches->matches);
}
