/* Converts messages to the cluster model. Each function validates its object and stores it under
 * `key`. It returns 0, DECODE_IGNORED or a negative errno. */
#pragma once

#include "cluster/cluster.h"
#include "decode/message.h"

/* The object is not relevant to a Service proxy, and was not stored. */
constexpr int DECODE_IGNORED = 1;

int decode_service(struct cluster *cluster, const char *key, const K8s__Service *message,
                   struct error *error);
int decode_service_cidr(struct cluster *cluster, const char *key, const K8s__ServiceCIDR *message,
                        struct error *error);
int decode_slice(struct cluster *cluster, const char *key, const K8s__EndpointSlice *message,
                 struct error *error);
int decode_node(struct cluster *cluster, const char *key, const K8s__Node *message);
int decode_shift(struct cluster *cluster, const char *key, const K8s__ZoneShift *message,
                 struct error *error);
