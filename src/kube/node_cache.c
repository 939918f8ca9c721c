#include "kube/node_cache.h"

#include <sys/param.h>

/* Each kubelet updates its Node every 5 minutes, so these watches carry 33 events a second. */
constexpr unsigned MAX_WATCHED_NODE_COUNT = 100;
constexpr usec LIST_DELAY_LIMIT = 2 * MINUTE;
constexpr usec MIN_LIST_PERIOD = 10 * MINUTE;
/* The Nodes a second that the lists of all agents together read. */
constexpr int PERIODIC_LIST_RATE = 250;
constexpr int BACKLOG_LIST_RATE = 5000;
/* With more than this share of the Nodes unknown, a list is cheaper than single requests. */
constexpr unsigned BACKLOG_PERCENT = 10;

static bool is_watching_all(const struct node_cache *node_cache) {
    return node_cache->reflector.state != REFLECTOR_STOPPED;
}

static bool is_listing(const struct node_cache *node_cache) {
    return api_request_is_active(&node_cache->listing.request);
}

/* The time in which every agent can list once, at `nodes_per_second` in total. */
static usec get_list_duration(const struct node_cache *node_cache, int nodes_per_second) {
    usec node_count = cluster_count_nodes(node_cache->listing.cluster);
    return node_count * node_count * SECOND / nodes_per_second;
}

static void schedule_periodic_list(struct node_cache *node_cache) {
    usec period = MAX(MIN_LIST_PERIOD, get_list_duration(node_cache, PERIODIC_LIST_RATE));
    node_cache->list_reason = LIST_PERIODIC;
    timer_start_after(&node_cache->list_timer, period / 2 + get_random_below(period));
}

/* Only a more urgent reason draws a new delay, because the minimum of many would not be spread. */
static void schedule_list(struct node_cache *node_cache, enum list_reason reason, usec delay) {
    if (is_watching_all(node_cache) || is_listing(node_cache) ||
        backoff_has_failed(&node_cache->backoff))
        return;
    if (delay == 0 || reason > node_cache->list_reason)
        timer_start_within(&node_cache->list_timer, delay);
    node_cache->list_reason = MAX(reason, node_cache->list_reason);
}

/* A resource version is a decimal integer without leading zeros. */
static const char *find_newest_version(const struct cluster *cluster) {
    const char *newest = "0";
    FOR_EACH_OBJECT(node, node, cluster, KIND_NODE)
        if (node->info.version && strverscmp(node->info.version, newest) > 0)
            newest = node->info.version;
    return newest;
}

static void cancel_single_reads(struct node_cache *node_cache) {
    node_fetcher_cancel_all(&node_cache->fetcher);
    node_watches_clear(&node_cache->watches);
}

static void on_list_due(void *context) {
    struct node_cache *node_cache = context;
    const struct cluster *cluster = node_cache->listing.cluster;
    cancel_single_reads(node_cache);
    node_cache->checked_serial = cluster->last_node_serial;
    listing_start(&node_cache->listing,
                  node_cache->accepts_any_version ? "0" : find_newest_version(cluster));
}

static void handle_list_failure(struct node_cache *node_cache, const struct api_result *result) {
    log_once(&node_cache->failure_filter, LOG_WARNING, "cannot list nodes, and will try again: %s",
             result->failure);
    /* The stored versions are newer than the server's after etcd was restored from a backup. */
    if (result->status == 504)
        node_cache->accepts_any_version = true;
    timer_start_after(&node_cache->list_timer,
                      backoff_next(&node_cache->backoff, LIST_DELAY_LIMIT, get_monotonic_time()));
}

static void handle_list_success(struct node_cache *node_cache) {
    node_cache->has_listed = true;
    node_cache->accepts_any_version = false;
    node_cache->backoff = (struct backoff){};
    log_filter_reset(&node_cache->failure_filter);
    if (cluster_count_nodes(node_cache->listing.cluster) <= MAX_WATCHED_NODE_COUNT)
        reflector_resume(&node_cache->reflector, node_cache->listing.version);
    else
        schedule_periodic_list(node_cache);
    node_cache_fetch_unknown(node_cache);
}

static void on_listed(void *context, const struct api_result *result) {
    struct node_cache *node_cache = context;
    if (result->failure)
        handle_list_failure(node_cache, result);
    else
        handle_list_success(node_cache);
    callback_run(node_cache->list_ended);
}

void node_cache_list(struct node_cache *node_cache, bool immediately) {
    schedule_list(node_cache, LIST_REQUESTED,
                  immediately ? 0 : cluster_get_request_jitter(node_cache->listing.cluster));
}

static bool may_read_by_name(const struct node_cache *node_cache) {
    return !is_watching_all(node_cache) && !is_listing(node_cache);
}

static void request_node(struct node_cache *node_cache, const struct node *node,
                         enum fetch_reason reason) {
    if (node == node_cache->listing.cluster->self)
        return;
    bool is_watched = node_watches_request(&node_cache->watches, node->object.key);
    if (!is_watched)
        node_fetcher_add(&node_cache->fetcher, reason, node->object.key);
}

void node_cache_fetch(struct node_cache *node_cache, const char *name) {
    const struct node *node = cluster_find(node_cache->listing.cluster, KIND_NODE, name);
    if (node && may_read_by_name(node_cache))
        request_node(node_cache, node, node->info.addresses.count ? FETCH_REFRESH : FETCH_UNKNOWN);
}

void node_cache_fetch_unknown(struct node_cache *node_cache) {
    const struct cluster *cluster = node_cache->listing.cluster;
    unsigned node_count = cluster_count_nodes(cluster);
    if (is_watching_all(node_cache) && node_count > MAX_WATCHED_NODE_COUNT) {
        reflector_stop(&node_cache->reflector);
        schedule_periodic_list(node_cache);
    }
    if (is_watching_all(node_cache))
        node_cache->checked_serial = cluster->last_node_serial;
    if (!node_cache->has_listed || !may_read_by_name(node_cache) ||
        node_cache->checked_serial == cluster->last_node_serial)
        return;
    FOR_EACH_OBJECT(node, node, cluster, KIND_NODE)
        if (node->serial > node_cache->checked_serial ||
            (node_cache->fetches_nodes_without_endpoints &&
             node->last_endpoint_removed_serial > node_cache->checked_serial))
            request_node(node_cache, node, FETCH_UNKNOWN);
    node_cache->checked_serial = cluster->last_node_serial;
    unsigned backlog = HASH_COUNT(node_cache->fetcher.queues[FETCH_UNKNOWN].items);
    if (100 * backlog > BACKLOG_PERCENT * node_count)
        schedule_list(node_cache, LIST_BACKLOG,
                      get_random_below(2 * get_list_duration(node_cache, BACKLOG_LIST_RATE)));
}

static void cancel_fetch(void *fetcher, const char *name) {
    node_fetcher_cancel(fetcher, name);
}

void node_cache_open(struct node_cache *node_cache, struct api *api, struct cluster *cluster) {
    AUTO_FREE char *own_name = url_escape(cluster->self->object.key);
    node_cache->list_query = format_string("fieldSelector=metadata.name!%%3D%s", own_name);
    node_cache->listing = (struct listing){.api = api,
                                           .cluster = cluster,
                                           .kind = KIND_NODE,
                                           .query = node_cache->list_query,
                                           .finished = on_listed,
                                           .context = node_cache};
    node_cache->accepts_any_version = true;
    node_cache->reflector = (struct reflector){.listing = node_cache->listing, .is_quiet = true};
    node_cache->watches = (struct node_watches){.api = api,
                                                .cluster = cluster,
                                                .cancel_fetch = cancel_fetch,
                                                .context = &node_cache->fetcher};
    node_watches_open(&node_cache->watches);
    node_fetcher_open(&node_cache->fetcher, api, cluster);
    timer_open(&node_cache->list_timer, on_list_due, node_cache);
}

void node_cache_close(struct node_cache *node_cache) {
    listing_stop(&node_cache->listing);
    reflector_stop(&node_cache->reflector);
    node_watches_close(&node_cache->watches);
    node_fetcher_close(&node_cache->fetcher);
    timer_close(&node_cache->list_timer);
    free(node_cache->list_query);
}
