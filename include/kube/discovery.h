/* Polls which API groups and resources the server offers. */
#pragma once

#include "kube/api.h"

struct served_resource {
    char *group, *api_version, *plural;
};

struct api_catalog {
    string_vector groups;
    VECTOR(struct served_resource) resources; /* within a group, the preferred version first */
};

struct discovery {
    struct api *api;
    /* Selects the groups whose resources are read, at one request for each of their versions. */
    bool (*needs_resources)(const char *group);
    /* Called after each poll. After a failure, `catalog` is unchanged. */
    void (*finished)(void *context, const struct api_result *result);
    void *context;

    struct api_catalog catalog;
    struct api_catalog next_catalog; /* of the poll in progress */
    string_vector pending_versions;  /* "group/version"; the first is being requested */
    struct api_request request;
    struct timer timer;
};

/* Polls now, and then every 10 s. */
void discovery_start(struct discovery *discovery);
void discovery_stop(struct discovery *discovery);
/* The preferred "group/version" among those that serve the resource, or NULL. */
const char *api_catalog_find_version(const struct api_catalog *catalog, const char *group,
                                     const char *plural);
