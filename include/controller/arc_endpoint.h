/* Derives the URL of GetManagedResource from the ARN of a resource. */
#pragma once

#include "aws/endpoint.h"

struct arc_endpoint {
    struct aws_endpoint server;
    char *partition, *path;
};

/* A NULL `base_url` selects AWS_ENDPOINT_URL_ARC_ZONAL_SHIFT, AWS_ENDPOINT_URL, or the endpoint of
 * the ARN's region. */
int arc_endpoint_resolve(const char *arn, const char *base_url, struct arc_endpoint *endpoint,
                         struct error *error);
void arc_endpoint_release(struct arc_endpoint *endpoint);
