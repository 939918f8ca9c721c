#include "kube/node_watches.h"

#include <sys/param.h>

/* A Node is watched once it has been requested for MIN_REQUEST_SPAN with no gap over
 * MAX_REQUEST_GAP. Requests at doubling intervals from 1 s never qualify. */
constexpr usec MIN_REQUEST_SPAN = 3500 * MILLISECOND;
constexpr usec MAX_REQUEST_GAP = 3500 * MILLISECOND;
constexpr usec MIN_START_INTERVAL = 100 * MILLISECOND;
constexpr unsigned MAX_WATCHES_PER_AGENT = 32;
constexpr unsigned MAX_WATCHES_PER_CLUSTER = 20'000;

struct node_watch {
    struct reflector reflector;
    char *query;
};

struct requested_node {
    char *name;
    usec first_requested_at, last_requested_at;
    struct node_watch *watch; /* NULL unless it is watched */
    UT_hash_handle hh;
};

/* A list by name that has no item proves the deletion, of which the watch gets no event. */
static void on_listed(void *context) {
    const struct requested_node *requested = context;
    const struct listing *listing = &requested->watch->reflector.listing;
    if (listing->item_count == 0)
        cluster_remove(listing->cluster, KIND_NODE, requested->name);
}

static void start_watch(struct node_watches *watches, struct requested_node *requested) {
    watches->cancel_fetch(watches->context, requested->name);
    AUTO_FREE char *escaped_name = url_escape(requested->name);
    struct node_watch *watch = NEW(struct node_watch);
    watch->query = format_string("fieldSelector=metadata.name%%3D%s", escaped_name);
    watch->reflector = (struct reflector){
        .listing = {.api = watches->api,
                    .cluster = watches->cluster,
                    .kind = KIND_NODE,
                    .query = watch->query,
                    .partial = true},
        .is_quiet = true,
        .synced_changed = {.function = on_listed, .context = requested},
        .version = copy_string(cluster_get_node_version(watches->cluster, requested->name))};
    requested->watch = watch;
    watches->watch_count++;
    reflector_start(&watch->reflector);
}

static void remove_requested(struct node_watches *watches, struct requested_node *requested) {
    if (requested->watch) {
        reflector_stop(&requested->watch->reflector);
        free(requested->watch->query);
        free(requested->watch);
        watches->watch_count--;
    }
    UNHASH(watches->nodes, requested);
    free(requested->name);
    free(requested);
}

static bool has_free_slot(const struct node_watches *watches) {
    unsigned share = MAX_WATCHES_PER_CLUSTER / cluster_count_nodes(watches->cluster);
    return watches->watch_count < MIN(share, MAX_WATCHES_PER_AGENT);
}

static struct requested_node *find_candidate(const struct node_watches *watches) {
    FOR_EACH_HASHED(requested, watches->nodes)
        if (!requested->watch &&
            requested->last_requested_at - requested->first_requested_at >= MIN_REQUEST_SPAN)
            return requested;
    return nullptr;
}

/* All agents together start at most 400 watches a second. */
static void schedule_tick(struct node_watches *watches) {
    if (watches->nodes && !timer_is_running(&watches->timer))
        timer_start_after(&watches->timer,
                          MIN_START_INTERVAL + cluster_get_request_jitter(watches->cluster));
}

static void run_tick(void *context) {
    struct node_watches *watches = context;
    usec now = get_monotonic_time();
    FOR_EACH_HASHED(requested, watches->nodes)
        if (now - requested->last_requested_at > MAX_REQUEST_GAP)
            remove_requested(watches, requested);
    struct requested_node *candidate = has_free_slot(watches) ? find_candidate(watches) : nullptr;
    if (candidate)
        start_watch(watches, candidate);
    schedule_tick(watches);
}

bool node_watches_request(struct node_watches *watches, const char *name) {
    usec now = get_monotonic_time();
    struct requested_node *requested;
    HASH_FIND_STR(watches->nodes, name, requested);
    if (!requested) {
        requested = NEW(struct requested_node);
        requested->name = copy_string(name);
        HASH_ADD_STR(watches->nodes, name, requested);
    }
    if (!requested->last_requested_at || now - requested->last_requested_at > MAX_REQUEST_GAP)
        requested->first_requested_at = now;
    requested->last_requested_at = now;
    schedule_tick(watches);
    return requested->watch != nullptr;
}

void node_watches_clear(struct node_watches *watches) {
    FOR_EACH_HASHED(requested, watches->nodes)
        remove_requested(watches, requested);
    assert(watches->watch_count == 0);
}

void node_watches_open(struct node_watches *watches) {
    timer_open(&watches->timer, run_tick, watches);
}

void node_watches_close(struct node_watches *watches) {
    node_watches_clear(watches);
    timer_close(&watches->timer);
}
