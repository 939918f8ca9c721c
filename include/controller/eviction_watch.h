/* Reports the nodes from which the Eviction API removes Pods. It stores no Pod and lists none, so
 * it misses the evictions that occur while it is stopped or reconnects. */
#pragma once

#include "kube/api.h"
#include "kube/framing.h"

#define PODS_PATH "/api/v1/pods"

enum eviction_watch_state {
    EVICTION_WATCH_STOPPED,
    EVICTION_WATCH_WAITING,         /* for `timer` */
    EVICTION_WATCH_READING_VERSION, /* at which the watch starts */
    EVICTION_WATCH_WATCHING,
};

/* The caller sets the first three members, and zeroes the others. */
struct eviction_watch {
    struct api *api;
    void (*evicted)(void *context, const char *node_name); /* several times for each Pod */
    void *context;

    enum eviction_watch_state state;
    struct api_request version_request, watch_request;
    struct framer framer;
    struct timer timer;
    struct backoff backoff;
    struct log_filter failure_filter;
};

/* Each has no effect if the watch is in that state already. */
void eviction_watch_start(struct eviction_watch *watch);
void eviction_watch_stop(struct eviction_watch *watch);

bool pod_is_evicted(json_object *pod);
