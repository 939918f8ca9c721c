/* The Services to which an Ingress or a Gateway API route sends requests. */
#pragma once

#include "decode/message.h"

/* Appends the key "namespace/name" for each reference to a Service in `message`, which is a
 * K8s__Ingress or a K8s__GatewayRoute. Keys may repeat. */
void decode_backends(const void *message, string_vector *service_keys);
