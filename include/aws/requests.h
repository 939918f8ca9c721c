/* Prepares the HTTP requests that return credentials. The caller starts `transfer`. */
#pragma once

#include "aws/chain.h"
#include "aws/endpoint.h"

int aws_prepare_container_request(struct transfer *transfer, const char *url, struct error *error);

/* IMDSv2: the session token, and then with an empty `role_name` the role's name. */
void aws_prepare_instance_token_request(struct transfer *transfer, const char *base_url);
void aws_prepare_instance_role_request(struct transfer *transfer, const char *base_url,
                                       const char *token, const char *role_name);

/* AssumeRole with `keys`, or if that is NULL, AssumeRoleWithWebIdentity, for the last role. */
int aws_prepare_sts_request(struct transfer *transfer, struct aws_region region,
                            const struct aws_chain *chain, const struct aws_keys *keys,
                            struct error *error);
/* The credentials in the reply to either action, or NULL. */
json_object *aws_find_sts_credentials(json_object *reply);
