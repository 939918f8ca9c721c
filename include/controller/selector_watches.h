/* One Node watch for each nodeSelector in use, so that the API server evaluates the selectors. */
#pragma once

#include "controller/model.h"
#include "kube/api.h"

/* The caller sets the first two members, and zeroes the others. */
struct selector_watches {
    struct api *api;
    struct callback changed;

    struct selector_watch *by_selector;
    selector_match_vector matches; /* as of the last update */
};

/* Watches exactly `selectors`. */
void selector_watches_update(struct selector_watches *watches, const string_vector *selectors);
/* Stops all watches. A later update starts them again. */
void selector_watches_stop(struct selector_watches *watches);
