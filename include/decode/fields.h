/* Validation of the fields that Services and EndpointSlices have in common. */
#pragma once

#include "base/log.h"
#include "cluster/objects.h"

/* These names become nft comments, so only what the API server accepts is valid. */
int validate_dns_label(const char *field, const char *string, struct error *error);
/* Returns the index in `choices`, which is 0 for an empty `string`, or -EINVAL. */
int parse_enum(const char *field, const char *string, const char *const choices[], size_t count,
               struct error *error);
#define PARSE_ENUM(error, field, string, ...)                                                      \
    parse_enum(field, string, (const char *const[]){__VA_ARGS__},                                  \
               COUNT_OF(((const char *const[]){__VA_ARGS__})), error)
int decode_port_number(const char *field, int32_t value, int32_t minimum, uint16_t *number,
                       struct error *error);
/* Appends a port. A `node_port` of 0 means that there is none. */
int decode_port(const char *name, const char *protocol, int32_t number, int32_t node_port,
                port_vector *ports, struct error *error);
