/* Obtains AWS credentials from the source that aws/chain.h selects, and caches them. */
#pragma once

#include "aws/chain.h"
#include "aws/endpoint.h"
#include "base/process.h"

/* What a fetch is waiting for. */
enum aws_fetch_state {
    AWS_FETCH_IDLE,
    AWS_FETCH_PROCESS,
    AWS_FETCH_INSTANCE_TOKEN,
    AWS_FETCH_INSTANCE_ROLE_NAME,
    AWS_FETCH_KEYS, /* from the container agent or the metadata service */
    AWS_FETCH_ASSUMED_ROLE,
};

struct aws_credentials {
    /* `failure` is NULL if `keys` can be used. */
    void (*ready)(void *context, const char *failure);
    void *context;
    struct http_client *http;
    struct aws_region region; /* for STS */

    struct aws_keys keys;
    usec refresh_time;
    struct log_filter source_filter, refresh_failure_filter;

    enum aws_fetch_state state;
    struct aws_chain chain; /* its `keys` are the result of the last step */
    char *instance_token;
    struct process process;
    struct transfer transfer;
};

/* Calls `ready` once, possibly before it returns. */
void aws_credentials_fetch(struct aws_credentials *credentials);
/* Discards the cached keys, after AWS has rejected them. */
void aws_credentials_invalidate(struct aws_credentials *credentials);
/* Ends a fetch without calling `ready`. */
void aws_credentials_cancel(struct aws_credentials *credentials);
void aws_credentials_release(struct aws_credentials *credentials);
