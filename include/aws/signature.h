/* AWS Signature Version 4. Before 8.14, libcurl signs a path that has escapes incorrectly. */
#pragma once

#include "aws/endpoint.h"
#include "aws/keys.h"

/* aws_endpoint_prepare_transfer(), with the headers of a signature. `path` has no query. */
void aws_prepare_signed_transfer(const struct aws_endpoint *endpoint, struct transfer *transfer,
                                 const char *path, const char *form, const struct aws_keys *keys);
