/* The certificates and token in use, kept current from their files or an exec plugin. */
#pragma once

#include "base/process.h"
#include "kube/kubeconfig.h"

struct credentials {
    struct kubeconfig config; /* its `sources` contain the current data */
    bool interactive;
    /* Called when the plugin has run; `failure` is NULL if it returned credentials. */
    void (*fetched)(void *context, const char *failure);
    void *context;

    bool tls_changed;    /* open connections still use the old certificates */
    uint64_t generation; /* the number of successful plugin runs */
    usec plugin_expires;
    struct process plugin;
    struct timer slow_plugin_timer;
};

/* Reads the files again. One that is missing or empty keeps its last contents, if it had any. */
int credentials_reread(struct credentials *credentials, struct error *error);
/* Returns 1 if they can be used now, and 0 if `fetched` will be called. */
int credentials_prepare(struct credentials *credentials, struct error *error);
/* The server has answered 401 to a request that was sent at `generation`. */
void credentials_invalidate(struct credentials *credentials, uint64_t generation);
/* NULL if there is none. */
const char *credentials_get_token(const struct credentials *credentials);
void credentials_release(struct credentials *credentials);
