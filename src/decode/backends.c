#include "decode/backends.h"

#include "decode/kinds.h"

static void append_service(string_vector *keys, const char *namespace, const char *name) {
    if (!string_is_empty(name))
        PUSH(*keys, object_build_key(KIND_SERVICE, namespace, name));
}

static void append_ingress_backend(string_vector *keys, const char *namespace,
                                   const K8s__Ingress__Backend *backend) {
    if (backend && backend->service)
        append_service(keys, namespace, backend->service->name);
}

static void decode_ingress(const K8s__Ingress__Spec *spec, const char *namespace,
                           string_vector *keys) {
    if (!spec)
        return;
    append_ingress_backend(keys, namespace, spec->defaultbackend);
    FOR_EACH_IN(rule, spec->rules, spec->n_rules) {
        const K8s__Ingress__RuleValue *value = (*rule)->ingressrulevalue;
        if (!value || !value->http)
            continue;
        FOR_EACH_IN(path, value->http->paths, value->http->n_paths)
            append_ingress_backend(keys, namespace, (*path)->backend);
    }
}

static void append_route_backend(string_vector *keys, const char *route_namespace,
                                 const K8s__GatewayRoute__Backend *backend) {
    /* The API spells the core group as the empty string, but some implementations also accept
     * "core". */
    bool is_core_group = strings_equal(string_or_default(backend->group, "core"), "core");
    if (is_core_group && strings_equal(string_or_default(backend->kind, "Service"), "Service"))
        append_service(keys, string_or_default(backend->namespace_, route_namespace),
                       backend->name);
}

static void append_filter_backends(string_vector *keys, const char *route_namespace,
                                   K8s__GatewayRoute__Filter *const *filters, size_t filter_count) {
    FOR_EACH_IN(filter, filters, filter_count) {
        const K8s__GatewayRoute__FilterTarget *targets[] = {(*filter)->requestmirror,
                                                            (*filter)->externalauth};
        FOR_EACH_IN(target, targets, COUNT_OF(targets))
            if (*target && (*target)->backendref)
                append_route_backend(keys, route_namespace, (*target)->backendref);
    }
}

static void decode_route(const K8s__GatewayRoute__Spec *spec, const char *namespace,
                         string_vector *keys) {
    if (!spec)
        return;
    FOR_EACH_IN(rule, spec->rules, spec->n_rules) {
        append_filter_backends(keys, namespace, (*rule)->filters, (*rule)->n_filters);
        FOR_EACH_IN(backend, (*rule)->backendrefs, (*rule)->n_backendrefs) {
            append_route_backend(keys, namespace, *backend);
            append_filter_backends(keys, namespace, (*backend)->filters, (*backend)->n_filters);
        }
    }
}

void decode_backends(const void *message, string_vector *service_keys) {
    const ProtobufCMessageDescriptor *type = ((const ProtobufCMessage *)message)->descriptor;
    const char *namespace = message_get_metadata(message)->namespace_;
    if (type == &k8s__ingress__descriptor) {
        decode_ingress(((const K8s__Ingress *)message)->spec, namespace, service_keys);
    } else {
        assert(type == &k8s__gateway_route__descriptor);
        decode_route(((const K8s__GatewayRoute *)message)->spec, namespace, service_keys);
    }
}
