/* A read-only view of the agent, for its servers and commands. */
#pragma once

#include "agent/api_source.h"
#include "agent/sync_state.h"
#include "config/config.h"
#include "dataplane/dataplane.h"
#include "drain/drainer.h"
#include "health/ejector.h"
#include "health/monitor.h"
#include "routing/router.h"

struct sync_statistics {
    struct histogram all, full, partial, programming;
    uint64_t failure_count;
};

/* Called after each commit, with the changes that led to it. */
struct sync_listener {
    void (*function)(void *context, const struct cluster_changes *changes);
    void *context;
};

/* Valid until the event loop continues. */
struct agent_status {
    const struct config *config;
    const struct cluster *cluster;
    const struct health *health;
    const shift_set *shifts;
    const struct router *router;
    const struct dataplane *dataplane;
    const struct drainer *drainer;
    const struct health_monitor *health_monitor; /* NULL while failures are not detected */
    const struct ejector *ejector;               /* NULL while endpoints are not ejected */
    const struct api_source *api_source;         /* NULL with manifests */
    const struct sync_statistics *statistics;    /* for each family */

    bool has_committed;
    bool is_in_sync;    /* the last commit succeeded */
    bool is_keeping_up; /* no change has waited for twice the sync period */
    bool diverts_balancers;
    bool is_kube_proxy_running;
    usec last_synced_at, last_queued_at; /* wall clock */
    uint64_t repair_count, cleanup_failure_count;
};
