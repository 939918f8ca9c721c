/* The address of an AWS service in one region. */
#pragma once

#include "base/http.h"

struct aws_service {
    const char *name; /* in host names and signatures */
    const char *endpoint_variable;
};

struct aws_region {
    const char *partition, *name;
};

struct aws_endpoint {
    const struct aws_service *service;
    char *region;
    char *host;     /* with the port, if one is given */
    char *base_url; /* the scheme and `host` */
};

extern const struct aws_service aws_arc_service, aws_sts_service;

/* A NULL `base_url` selects the service's variable, AWS_ENDPOINT_URL, or the region's endpoint. */
int aws_endpoint_resolve(const struct aws_service *service, struct aws_region region,
                         const char *base_url, struct aws_endpoint *endpoint, struct error *error);
void aws_endpoint_release(struct aws_endpoint *endpoint);
/* Prepares a GET, or with `form` a POST. `path` is percent-encoded. */
void aws_endpoint_prepare_transfer(const struct aws_endpoint *endpoint, struct transfer *transfer,
                                   const char *path, const char *form);

/* Whether the environment variable `name` is "true", ignoring case. */
bool aws_variable_is_true(const char *name);
