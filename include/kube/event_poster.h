/* Posts Kubernetes Events. Every agent detects the same condition at the same time, so each delays
 * its request by a jitter that grows with the cluster, and all derive the same Event name, so that
 * the API server stores one copy. */
#pragma once

#include "base/backoff.h"
#include "decode/kinds.h"
#include "kube/api.h"
#include "kube/token_bucket.h"

/* The Event's involvedObject. */
struct event_object {
    enum kind kind;
    const struct kind_info *info; /* in place of `kind`, or NULL */
    const char *namespace;        /* NULL for a cluster-scoped kind */
    const char *name;
    /* metadata.uid, or NULL. `kubectl describe` filters Events by it, and `kubectl events --for`
     * does not. A Node needs none: its name is used, as the kubelet does. */
    const char *uid;
};

struct event {
    struct event_object object;
    const char *reason;
    bool is_warning;
    const char *subject; /* with `reason` and `object.namespace`, identifies one occurrence */
    const char *message;
};

struct event_poster {
    struct api *api;
    const struct cluster *cluster;
    struct queued_event *queue;
    unsigned queue_length;
    struct api_request request;
    struct timer timer;
    struct backoff backoff;
    struct token_bucket rate_limit;
    struct log_filter rejection_filter;
    uint64_t posted, dropped;
};

void event_poster_open(struct event_poster *poster, struct api *api, const struct cluster *cluster);
/* Copies `event`. Drops it if the queue is full or the rate limit is exceeded. */
void event_poster_add(struct event_poster *poster, const struct event *event);
void event_poster_close(struct event_poster *poster);
