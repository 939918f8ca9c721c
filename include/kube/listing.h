/* One list of one kind, page by page, fed to the cluster or to another sink as it arrives. */
#pragma once

#include "decode/feed.h"
#include "kube/api.h"
#include "kube/framing.h"

struct listing {
    struct api *api;
    struct cluster *cluster;
    enum kind kind;
    const struct object_sink *sink; /* in place of `cluster` and `kind` */
    const char *query;              /* selectors in place of the kind's own */
    bool partial; /* other lists feed this kind too, so this one proves no deletion */
    void (*finished)(void *context, const struct api_result *result);
    void *context;

    char *version; /* of the list, once it has finished */
    char *next_page;
    size_t item_count;
    bool accepts_any_version; /* this list asked for version "0" */
    bool lacks_watch_cache;   /* the server has paged such a list, which its cache never does */
    struct api_request request;
    struct framer framer;
};

/* `version` is "0" for any state, NULL for the newest, or else the oldest acceptable
 * resourceVersion. A kind with a `page_size` always gets the newest. */
void listing_start(struct listing *listing, const char *version);
void listing_stop(struct listing *listing);
struct object_sink listing_get_sink(const struct listing *listing);
const struct kind_info *listing_get_kind_info(const struct listing *listing);
/* The path for this list or its watch, with `parameters` appended to its selectors. */
char *listing_build_path(const struct listing *listing, const char *parameters);

#define KIND_BIT(kind) (1U << (kind))

/* Runs `listings` concurrently and waits for them; for commands. Sets their `finished`. Returns the
 * status as api_call() does, of the first that failed. */
int listing_fetch_all(struct listing *listings, size_t count, struct error *error);
/* The same for the kinds in `kind_mask`. */
int listing_fetch(struct api *api, struct cluster *cluster, unsigned kind_mask, const char *query,
                  struct error *error);
