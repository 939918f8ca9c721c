/* The API resources that the agent reads, and the keys of their objects. */
#pragma once

#include "cluster/cluster.h"
#include "decode/message.h"

#define ZONE_LABEL "topology.kubernetes.io/zone"
#define PROXY_NAME_LABEL "service.kubernetes.io/service-proxy-name"
#define CORDON_ANNOTATION "zoneproxy.io/cordoned"
#define CORDON_TAINT_KEY "zoneproxy.io/cordoned"
#define POOL_DRAIN_ANNOTATION "zoneproxy.io/pool-drain"
#define POOL_DRAINED_ANNOTATION "zoneproxy.io/pool-drained"
#define SOURCE_LABEL "zoneproxy.io/source"
#define POOL_DRAIN_SOURCE "pool-drain"
#define SHIFTED_ZONES_ANNOTATION "zoneproxy.io/shifted-zones"
#define SHIFTED_NODES_ANNOTATION "zoneproxy.io/shifted-nodes"
#define SHIFTED_UNTIL_ANNOTATION "zoneproxy.io/shifted-until"
#define SHIFT_API_VERSION "zoneproxy.io/v1alpha1"

struct kind_info {
    const char *name;
    const char *api_version;
    const char *plural;
    const ProtobufCMessageDescriptor *type;
    bool namespaced, json_only;
    /* For a JSON kind with many objects, because a page is parsed as a whole. 0 for the default. */
    unsigned page_size;
};

extern const struct kind_info kinds[KIND_COUNT];

/* "/api/v1/services", or with a name "/api/v1/nodes/NAME". */
char *kind_build_path(enum kind kind, const char *name);
char *kind_info_build_path(const struct kind_info *info, const char *name);
char *kind_info_build_key(const struct kind_info *info, const char *namespace, const char *name);
char *object_build_key(enum kind kind, const char *namespace, const char *name);
char *message_build_key(enum kind kind, const void *object);
