/* One set of AWS access keys. No error message contains any of them. */
#pragma once

#include "base/clock.h"
#include "base/document.h"

struct aws_keys {
    char *access_key, *secret_key, *session_token;
    usec expires;
};

/* Stores keys that never expire. `session_token` may be NULL. */
int aws_keys_set(struct aws_keys *keys, const char *access_key, const char *secret_key,
                 const char *session_token, struct error *error);
/* Accepts the JSON of credential_process, the container agent, the metadata service and STS. */
int aws_keys_decode(struct aws_keys *keys, json_object *object, struct error *error);
void aws_keys_release(struct aws_keys *keys);

/* Whether `value` is NULL or printable ASCII. */
bool is_valid_header_value(const char *value);
