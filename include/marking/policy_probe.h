/* Finds out whether deploy/slice-policy.yaml has its effect, with a dry-run write of a slice. */
#pragma once

#include "cluster/cluster.h"
#include "kube/api.h"
#include "marking/coverage.h"

/* It must not move while it is open. */
struct policy_probe {
    struct api *api;
    const struct cluster *cluster;
    struct callback changed;

    enum marking_state result; /* MARKING_STARTING until a probe has been answered */
    bool is_current;           /* false from policy_probe_refresh() until the next answer */
    struct api_request request;
    struct timer timer;
    struct log_filter failure_filter;
};

/* Leaves the probe idle. */
void policy_probe_open(struct policy_probe *probe, struct api *api, const struct cluster *cluster,
                       struct callback changed);
/* Probes now, and from then on periodically. `cluster` must hold the slices. */
void policy_probe_refresh(struct policy_probe *probe);
void policy_probe_close(struct policy_probe *probe);
