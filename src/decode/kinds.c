#include "decode/kinds.h"

#include "base/http.h"

const struct kind_info kinds[KIND_COUNT] = {
    [KIND_SERVICE] = {.name = "Service",
                      .api_version = "v1",
                      .plural = "services",
                      .type = &k8s__service__descriptor,
                      .namespaced = true},
    [KIND_SLICE] = {.name = "EndpointSlice",
                    .api_version = "discovery.k8s.io/v1",
                    .plural = "endpointslices",
                    .type = &k8s__endpoint_slice__descriptor,
                    .namespaced = true},
    [KIND_NODE] = {.name = "Node",
                   .api_version = "v1",
                   .plural = "nodes",
                   .type = &k8s__node__descriptor},
    [KIND_SERVICE_CIDR] = {.name = "ServiceCIDR",
                           .api_version = "networking.k8s.io/v1",
                           .plural = "servicecidrs",
                           .type = &k8s__service_cidr__descriptor},
    [KIND_SHIFT] = {.name = "ZoneShift",
                    .api_version = SHIFT_API_VERSION,
                    .plural = "zoneshifts",
                    .type = &k8s__zone_shift__descriptor,
                    .json_only = true},
};

char *kind_info_build_path(const struct kind_info *info, const char *name) {
    AUTO_FREE char *escaped = url_escape(string_or_default(name, ""));
    return format_string("/%s/%s/%s%s%s", strchr(info->api_version, '/') ? "apis" : "api",
                         info->api_version, info->plural, name ? "/" : "", escaped);
}

char *kind_build_path(enum kind kind, const char *name) {
    return kind_info_build_path(&kinds[kind], name);
}

char *kind_info_build_key(const struct kind_info *info, const char *namespace, const char *name) {
    if (!info->namespaced)
        return copy_string(name);
    return format_string("%s/%s", string_or_default(namespace, "default"),
                         string_or_default(name, ""));
}

char *object_build_key(enum kind kind, const char *namespace, const char *name) {
    return kind_info_build_key(&kinds[kind], namespace, name);
}

char *message_build_key(enum kind kind, const void *object) {
    const K8s__ObjectMeta *metadata = message_get_metadata(object);
    return object_build_key(kind, metadata->namespace_, metadata->name);
}
