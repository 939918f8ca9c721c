/* Decodes Services and ServiceCIDRs. */
#include "decode/decode.h"
#include "decode/fields.h"
#include "decode/kinds.h"

constexpr int DEFAULT_AFFINITY_SECONDS = 10800;
constexpr int AFFINITY_SECONDS_LIMIT = 86400;

static int decode_cluster_ips(const K8s__Service__Spec *message, struct service_spec *spec,
                              struct error *error) {
    char *const *strings = message->n_clusterips ? message->clusterips : &message->clusterip;
    FOR_EACH_IN(string, strings, (message->n_clusterips ? message->n_clusterips : 1)) {
        struct address address;
        if (address_parse(*string, &address) < 0 || address_is_any(&address))
            return FAIL(error, "clusterIP \"%s\" is not an IP address", *string);
        if (addresses_have_family(&spec->cluster_ips, address_get_family(&address)))
            return FAIL(error, "clusterIPs has two addresses of one family");
        PUSH(spec->cluster_ips, address);
    }
    struct address first;
    if (!string_is_empty(message->clusterip) && (address_parse(message->clusterip, &first) < 0 ||
                                                 !address_equal(&first, spec->cluster_ips.items)))
        return FAIL(error, "clusterIP \"%s\" is not the first of clusterIPs", message->clusterip);
    return 0;
}

/* An invalid address is ignored and the Service stays valid, because API servers have stored such
 * addresses. */
static void decode_external_address(const char *key, const char *field, const char *string,
                                    address_vector *addresses) {
    struct address address;
    if (address_parse(string, &address) == 0 && !address_is_any(&address))
        PUSH(*addresses, address);
    else
        log_warning("Service %s: ignoring %s \"%s\", which is not a usable address", key, field,
                    string);
}

static int decode_external_access(const char *key, const K8s__Service *message,
                                  struct service_spec *spec, struct error *error) {
    FOR_EACH_IN(string, message->spec->externalips, message->spec->n_externalips)
        decode_external_address(key, "externalIP", *string, &spec->external_ips);
    const K8s__Service__Balancer *balancer =
        message->status ? message->status->loadbalancer : nullptr;
    if (balancer)
        FOR_EACH_IN(ingress, balancer->ingress, balancer->n_ingress)
            if (!string_is_empty((*ingress)->ip) &&
                strings_equal(string_or_default((*ingress)->ipmode, "VIP"), "VIP"))
                decode_external_address(key, "ingress IP", (*ingress)->ip, &spec->balancer_ips);

    char **ranges = message->spec->loadbalancersourceranges;
    FOR_EACH_IN(string, ranges, message->spec->n_loadbalancersourceranges) {
        struct cidr range;
        if (cidr_parse(*string, &range) == 0)
            PUSH(spec->source_ranges, range);
        else
            log_warning("Service %s: ignoring source range \"%s\", which is not a CIDR", key,
                        *string);
    }
    if (message->spec->n_loadbalancersourceranges && !spec->source_ranges.count)
        return FAIL(error,
                    "none of loadBalancerSourceRanges is a CIDR, which would allow all sources");
    return 0;
}

static int decode_policies(const K8s__Service__Spec *message, struct service_spec *spec,
                           struct error *error) {
    int internal = PARSE_ENUM(error, "internalTrafficPolicy", message->internaltrafficpolicy,
                              "Cluster", "Local");
    if (internal < 0)
        return internal;
    int external = PARSE_ENUM(error, "externalTrafficPolicy", message->externaltrafficpolicy,
                              "Cluster", "Local");
    if (external < 0)
        return external;
    int affinity =
        PARSE_ENUM(error, "sessionAffinity", message->sessionaffinity, "None", "ClientIP");
    if (affinity < 0)
        return affinity;
    spec->internal_local = internal;
    spec->external_local = external;
    if (affinity) {
        const K8s__Service__Affinity *config = message->sessionaffinityconfig;
        int32_t seconds = config && config->clientip && config->clientip->has_timeoutseconds
                              ? config->clientip->timeoutseconds
                              : DEFAULT_AFFINITY_SECONDS;
        if (seconds < 1 || seconds > AFFINITY_SECONDS_LIMIT)
            return FAIL(error, "timeoutSeconds %d is not between 1 and %d", seconds,
                        AFFINITY_SECONDS_LIMIT);
        spec->affinity_seconds = (uint32_t)seconds;
    }
    if (!external || !strings_equal(message->type, "LoadBalancer"))
        return 0;
    return decode_port_number("healthCheckNodePort", message->healthchecknodeport, 0,
                              &spec->health_check_port, error);
}

/* Returns 1 plus the index of the annotation's value in `values`, or 0 without a known one. */
static size_t decode_annotation(const char *key, const K8s__Service *message,
                                const char *annotation, const char *const values[], size_t count) {
    const char *value = message_get_annotation(message->metadata, annotation);
    if (string_is_empty(value))
        return 0;
    struct error error;
    int index = parse_enum(annotation, value, values, count, &error);
    if (index < 0)
        log_warning("Service %s: ignoring an annotation: %s", key, error.message);
    return index < 0 ? 0 : (size_t)index + 1;
}

enum { SHIFT_NEVER = 1, SHIFT_ALWAYS };

static void decode_routing_settings(const char *key, const K8s__Service *message,
                                    struct service_spec *spec) {
    static const char *const shift_values[] = {[SHIFT_NEVER - 1] = "never",
                                               [SHIFT_ALWAYS - 1] = "always"},
                             *const eject_values[] = {"never"};
    static const char *const routing_values[] = {[ROUTING_RANDOM - 1] = "random",
                                                 [ROUTING_ZONE_AWARE - 1] = "zone-aware"};
    size_t shift_choice =
        decode_annotation(key, message, "zoneproxy.io/shift", shift_values, COUNT_OF(shift_values));
    spec->ignores_shifts = shift_choice == SHIFT_NEVER;
    spec->always_marks = shift_choice == SHIFT_ALWAYS;
    spec->ignores_ejections = decode_annotation(key, message, "zoneproxy.io/eject", eject_values,
                                                COUNT_OF(eject_values)) != 0;
    spec->routing = (enum routing_mode)decode_annotation(key, message, "zoneproxy.io/routing",
                                                         routing_values, COUNT_OF(routing_values));
    spec->is_balancer = strings_equal(message->spec->type, "LoadBalancer");
    spec->publishes_unready = message->spec->publishnotreadyaddresses;
}

static int decode_service_spec(const char *key, const K8s__Service *message,
                               struct service_spec *spec, struct error *error) {
    const K8s__ObjectMeta *metadata = message->metadata;
    if (validate_dns_label("name", metadata->name, error) < 0 ||
        validate_dns_label("namespace", string_or_default(metadata->namespace_, ""), error) < 0 ||
        PARSE_ENUM(error, "type", message->spec->type, "ClusterIP", "NodePort", "LoadBalancer",
                   "ExternalName") < 0 ||
        decode_cluster_ips(message->spec, spec, error) < 0 ||
        decode_policies(message->spec, spec, error) < 0 ||
        decode_external_access(key, message, spec, error) < 0)
        return -EINVAL;
    if (!message->spec->n_ports)
        return FAIL(error, "spec.ports is missing");
    RESERVE(spec->ports, message->spec->n_ports);
    FOR_EACH_IN(port, message->spec->ports, message->spec->n_ports)
        if (decode_port((*port)->name, (*port)->protocol, (*port)->port, (*port)->nodeport,
                        &spec->ports, error) < 0)
            return -EINVAL;

    spec->created = metadata->creationtimestamp ? metadata->creationtimestamp->seconds : INT64_MAX;
    decode_routing_settings(key, message, spec);
    return 0;
}

int decode_service(struct cluster *cluster, const char *key, const K8s__Service *message,
                   struct error *error) {
    if (!message->spec)
        return FAIL(error, "spec is missing");
    const char *cluster_ip =
        message->spec->n_clusterips ? message->spec->clusterips[0] : message->spec->clusterip;
    if (cluster->keeps_headless && (strings_equal(cluster_ip, "None") ||
                                    message_get_label(message->metadata, PROXY_NAME_LABEL))) {
        struct service_spec *spec = NEW(struct service_spec);
        spec->headless = true;
        decode_routing_settings(key, message, spec);
        cluster_put_service(cluster, key, spec);
        return 0;
    }
    if (strings_equal(cluster_ip, "None") || strings_equal(message->spec->type, "ExternalName"))
        return DECODE_IGNORED;
    if (string_is_empty(cluster_ip)) {
        log_warning("Service %s is not served: it has no spec.clusterIP", key);
        return DECODE_IGNORED;
    }
    struct service_spec *spec = NEW(struct service_spec);
    int result = decode_service_spec(key, message, spec, error);
    if (result < 0)
        service_spec_free(spec);
    else
        cluster_put_service(cluster, key, spec);
    return result;
}

int decode_service_cidr(struct cluster *cluster, const char *key, const K8s__ServiceCIDR *message,
                        struct error *error) {
    if (!message->spec)
        return FAIL(error, "spec is missing");
    cidr_vector ranges = {};
    FOR_EACH_IN(string, message->spec->cidrs, message->spec->n_cidrs) {
        struct cidr range;
        if (cidr_parse(*string, &range) < 0) {
            RELEASE(ranges);
            return FAIL(error, "\"%s\" is not a CIDR", *string);
        }
        PUSH(ranges, range);
    }
    cluster_put_service_cidr(cluster, key, &ranges);
    return 0;
}
