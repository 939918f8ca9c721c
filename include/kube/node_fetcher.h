/* Reads single Nodes from the API server's cache, one at a time. The interval grows with the
 * cluster, so that all agents together send at most 800 requests a second, and 200 while the
 * replies change nothing. */
#pragma once

#include "cluster/cluster.h"
#include "kube/api.h"
#include "kube/work_queue.h"

/* The two queues alternate, so that neither can starve the other. */
enum fetch_reason { FETCH_UNKNOWN, FETCH_REFRESH, FETCH_REASON_COUNT };

struct node_fetcher {
    struct api *api;
    struct cluster *cluster;
    struct work_queue queues[FETCH_REASON_COUNT]; /* each holds a name at most once */
    enum fetch_reason last_reason;
    char *last_name;
    struct api_request request;
    struct backoff backoff;
    struct timer timer;
};

void node_fetcher_open(struct node_fetcher *fetcher, struct api *api, struct cluster *cluster);
void node_fetcher_close(struct node_fetcher *fetcher);
void node_fetcher_add(struct node_fetcher *fetcher, enum fetch_reason reason, const char *name);
/* Removes `name` from the queues, and discards the reply to a request for it. */
void node_fetcher_cancel(struct node_fetcher *fetcher, const char *name);
void node_fetcher_cancel_all(struct node_fetcher *fetcher);
