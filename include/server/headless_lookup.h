/* Reads one headless Service on demand, for `explain`. The agent's cluster holds none. */
#pragma once

#include "kube/listing.h"
#include "manifest/manifests.h"

enum headless_lookup_state { LOOKUP_IDLE, LOOKUP_LISTING, LOOKUP_FINISHED };

/* All zero is idle. It must not move otherwise. */
struct headless_lookup {
    enum headless_lookup_state state;
    char *key;
    char *query;
    struct cluster *cluster; /* a scratch cluster for the result */
    char *failure;           /* why the result is unknown, or NULL */
    struct listing listing;
    struct manifests manifests;
    struct timer timer; /* ends a list that takes too long, then discards an unclaimed result */
};

/* Each requires LOOKUP_IDLE. `key` is "namespace/name". */
void headless_lookup_start(struct headless_lookup *lookup, struct api *api, const char *key);
/* Finishes before it returns. */
void headless_lookup_read_manifests(struct headless_lookup *lookup, const char *directory,
                                    const char *key);
/* NULL unless the lookup has found a headless Service. */
const struct service *headless_lookup_get_service(const struct headless_lookup *lookup);
/* Frees the result and returns to LOOKUP_IDLE. */
void headless_lookup_reset(struct headless_lookup *lookup);
