/* Watches of single Nodes, for those that are requested continually. Polling one failed node every
 * 2 s from 1,000 agents takes 500 requests a second; a watch takes none, and has no delay. */
#pragma once

#include "kube/reflector.h"

struct node_watches {
    struct api *api;
    struct cluster *cluster;
    struct requested_node *nodes; /* by name, in order of their first request */
    unsigned watch_count;
    struct timer timer;
    /* Called before a watch starts. A reply to an earlier request could undo its events. */
    void (*cancel_fetch)(void *context, const char *name);
    void *context;
};

/* Requires `api`, `cluster`, `cancel_fetch` and `context`. */
void node_watches_open(struct node_watches *watches);
void node_watches_close(struct node_watches *watches);
/* Stops all watches, and discards the request history. */
void node_watches_clear(struct node_watches *watches);
/* Records a request for the Node `name`. Returns whether a watch keeps that Node current. */
bool node_watches_request(struct node_watches *watches, const char *name);
