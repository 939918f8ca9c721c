/* Checks, while the current agent runs, that an agent with new settings would reach its first sync.
 * One that does not leaves the rules as they are, so an active shift would never expire. */
#pragma once

#include "server/server.h"

/* All zero while no check runs. It must not move while one does. */
struct preflight {
    /* Called from the event loop, after the check has ended. `failure` is NULL if it passed. */
    void (*finished)(void *context, const char *failure);
    void *context;

    const struct agent *agent;
    bool shares_snapshot; /* the new agent could restore the running one's snapshot */
    bool api_is_open;
    struct api api;
    struct api_request request;
    char *failure;
    struct timer finish_timer;
};

/* Needs `finished` to be set, and replaces a running check. `server` belongs to the running agent;
 * its `agent` is NULL while the process waits for credentials. */
void preflight_start(struct preflight *preflight, const struct config *config,
                     const struct server *server);
/* Ends the check without calling back. */
void preflight_cancel(struct preflight *preflight);
