#include "readers/reader_groups.h"

#define GROUP(name) {.group = (name), .reason = "the API group " name " is installed"}
/* For a group that is also installed without its route resource. */
#define RESOURCE(resource, name)                                                                   \
    {.group = (name),                                                                              \
     .plural = (resource),                                                                         \
     .reason = "the API resource " resource "." name " is installed"}

static const struct reader_group {
    const char *group, *plural, *reason;
} reader_groups[] = {
    /* Meshes */
    GROUP("networking.istio.io"),
    GROUP("linkerd.io"),
    GROUP("policy.linkerd.io"),
    GROUP("kuma.io"),
    GROUP("consul.hashicorp.com"),
    GROUP("appmesh.k8s.aws"),
    GROUP("config.openservicemesh.io"),
    GROUP("split.smi-spec.io"),
    RESOURCE("ciliumenvoyconfigs", "cilium.io"),
    /* Ingress controllers with route resources of their own */
    GROUP("traefik.io"),
    GROUP("traefik.containo.us"),
    GROUP("projectcontour.io"),
    GROUP("getambassador.io"),
    GROUP("gloo.solo.io"),
    GROUP("apisix.apache.org"),
    GROUP("k8s.nginx.org"),
    GROUP("cis.f5.com"),
    GROUP("route.openshift.io"),
    GROUP("serving.knative.dev"),
    RESOURCE("tcpingresses", "configuration.konghq.com"),
    GROUP("elbv2.k8s.aws"),
    RESOURCE("targetgroupbindings", "eks.amazonaws.com"), /* EKS Auto Mode */
};

bool reader_group_needs_resources(const char *group) {
    FOR_EACH_IN(entry, reader_groups, COUNT_OF(reader_groups))
        if (entry->plural && strings_equal(entry->group, group))
            return true;
    return false;
}

static bool is_installed(const struct api_catalog *catalog, const struct reader_group *entry) {
    if (entry->plural)
        return api_catalog_find_version(catalog, entry->group, entry->plural) != nullptr;
    return strings_contain(&catalog->groups, entry->group);
}

const char *reader_groups_find_reason(const struct api_catalog *catalog) {
    FOR_EACH_IN(entry, reader_groups, COUNT_OF(reader_groups))
        if (is_installed(catalog, entry))
            return entry->reason;
    return nullptr;
}
