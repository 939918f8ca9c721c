/* Acquires and renews the controller's Lease. election.h makes the decisions. */
#pragma once

#include "controller/election.h"
#include "kube/api.h"

enum lease_state {
    LEASE_STOPPED,
    LEASE_WAITING,   /* for the next attempt */
    LEASE_READING,   /* the GET that begins an attempt */
    LEASE_CLAIMING,  /* the POST or PUT that acquires or renews the Lease */
    LEASE_RELEASING, /* the PUT that clears its holder */
};

struct lease {
    struct api *api;
    char *collection_path, *path;
    struct callback leadership_changed, stopped;

    enum lease_state state;
    struct election election;
    usec attempt_start;
    json_object *annotations; /* written with each claim */
    bool was_leader;          /* at the last call of `leadership_changed` */
    struct log_filter failure_filter;
    struct api_request request;
    struct timer timer;
};

void lease_open(struct lease *lease, struct api *api, const char *namespace,
                struct callback leadership_changed);
bool lease_is_held(const struct lease *lease);
/* See URGENT_LEASE_DURATION. */
void lease_set_urgent(struct lease *lease, bool is_urgent);
/* The next renewal stores it. */
void lease_set_annotation(struct lease *lease, const char *key, const char *value);
/* Releases the Lease if it is held, so that the next candidate need not wait for its expiry. Then
 * calls `stopped`, possibly before it returns. */
void lease_stop(struct lease *lease, struct callback stopped);
/* Requires LEASE_STOPPED. */
void lease_close(struct lease *lease);
