/* The API server as a source of objects: one reflector for each kind, and the node cache. */
#pragma once

#include "kube/event_poster.h"
#include "kube/node_cache.h"
#include "snapshot/snapshot.h"

struct api_source {
    struct api api;
    struct reflector reflectors[KIND_COUNT]; /* the one for Nodes watches only this node */
    struct node_cache node_cache;
    struct event_poster events;
    struct snapshot snapshot;
    bool restored; /* the cluster was filled from the snapshot */
    char *self_query;
    struct callback progressed;
    struct timer optional_kind_timer, poll_timer;
    bool has_optional_kind_timed_out;
};

int api_source_open(struct api_source *source, struct cluster *cluster, struct health *health,
                    const struct kubeconfig_request *request, struct callback progressed,
                    struct error *error);
/* Restores the snapshot if `may_restore` and it matches `ruleset_id`, then starts the lists. */
void api_source_start(struct api_source *source, const char *runtime_directory, bool may_restore,
                      uint64_t ruleset_id);
void api_source_close(struct api_source *source);

bool api_source_has_lists(const struct api_source *source);
/* Whether enough is known for the first sync. Services and slices must have synced, unless the
 * snapshot was restored and the server is down. The other kinds are awaited until a timeout, and
 * the other Nodes only if `needs_nodes`. */
bool api_source_is_ready(struct api_source *source, bool needs_nodes);
