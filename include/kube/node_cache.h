/* The other Nodes. They are listed first. A small cluster's agents then watch them. That costs the
 * square of the cluster's size, so in a large one they are listed again at long intervals, and
 * read by name on demand in between.
 *
 * Each Node has one source at a time, so that an older reply cannot undo a newer one. The agent's
 * own Node is excluded for that reason: it always has a watch of its own. */
#pragma once

#include "kube/node_fetcher.h"
#include "kube/node_watches.h"

/* Why the next list is scheduled, by increasing urgency. */
enum list_reason { LIST_PERIODIC, LIST_BACKLOG, LIST_REQUESTED };

struct node_cache {
    struct listing listing;
    char *list_query;
    struct callback list_ended;
    bool has_listed; /* at least once */
    enum list_reason list_reason;
    bool accepts_any_version; /* in the next list */
    struct backoff backoff;
    struct log_filter failure_filter;
    struct timer list_timer;

    struct reflector reflector; /* of all other Nodes; stopped in a large cluster */
    struct node_fetcher fetcher;
    struct node_watches watches;
    uint64_t checked_serial;              /* the newest serial that needs no fetch */
    bool fetches_nodes_without_endpoints; /* to notice deletions between lists; set by the owner */
};

void node_cache_open(struct node_cache *node_cache, struct api *api, struct cluster *cluster);
void node_cache_close(struct node_cache *node_cache);
/* Lists all Nodes unless they are watched: immediately, or after a jitter that spreads the requests
 * of a cluster's agents. */
void node_cache_list(struct node_cache *node_cache, bool immediately);
/* Call it after changes to the cluster. It fetches the Nodes that endpoints show to be possibly
 * new, recreated or in another zone, and ends the watch of a cluster that has become large. */
void node_cache_fetch_unknown(struct node_cache *node_cache);
/* Requests the current state of one Node. It may be called at any rate, for any number of Nodes. A
 * Node that is requested every 3 s or more often is watched, as far as the limits allow. */
void node_cache_fetch(struct node_cache *node_cache, const char *name);
