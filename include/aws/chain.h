/* Decides from the environment and the profile files where credentials come from, in the order of
 * the AWS SDKs. It makes no request. */
#pragma once

#include "aws/keys.h"

enum aws_source_type {
    AWS_SOURCE_KEYS,
    AWS_SOURCE_PROCESS,
    AWS_SOURCE_WEB_IDENTITY,
    AWS_SOURCE_CONTAINER,
    AWS_SOURCE_INSTANCE,
};

/* Each optional member is empty if it is not set. */
struct aws_role {
    char *arn, *session_name, *external_id, *duration_seconds;
};

struct aws_chain {
    enum aws_source_type type;
    char *description;    /* of the source, for messages */
    struct aws_keys keys; /* AWS_SOURCE_KEYS */
    char *command;        /* AWS_SOURCE_PROCESS */
    char *token_path;     /* AWS_SOURCE_WEB_IDENTITY */
    char *url;            /* AWS_SOURCE_CONTAINER; for AWS_SOURCE_INSTANCE, without a path */
    /* A stack: the last role is assumed first, with the source's keys or its web identity. */
    VECTOR(struct aws_role) roles;
};

/* `chain` must be all zero, and needs aws_chain_release() after a failure too. */
int aws_chain_resolve(struct aws_chain *chain, struct error *error);
void aws_chain_pop_role(struct aws_chain *chain);
void aws_chain_release(struct aws_chain *chain);
