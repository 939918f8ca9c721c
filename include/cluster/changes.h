/* What has changed in the cluster model between two syncs. */
#pragma once

#include "cluster/frontend.h"
#include "cluster/objects.h"

struct service_change {
    struct service *service;
    bool spec_changed; /* false if only its slices have */
};

/* The time of the Pod or Service change behind a slice update. */
struct trigger {
    enum family family;
    usec time;
};

/* A port of an endpoint that has left its slice. Connections to it may remain. */
struct departure {
    struct frontend backend;
    char *node_name;
};

struct cluster_changes {
    uint64_t generation; /* increases with each change set */
    VECTOR(struct service_change) services;
    VECTOR(struct trigger) triggers;
    VECTOR(struct departure) departures; /* only the first few thousand */
    string_vector node_names;
    size_t object_counts[KIND_COUNT];
    bool node_zones_changed; /* that of this node, or one that endpoints inherit */
    bool self_changed;
};
