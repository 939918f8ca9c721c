/* kube-proxy's feature gates. Unknown names are accepted, because each release has other ones. */
#include "config/config.h"

#include "config/notices.h"

#define EXTERNAL_IPS_GATE "AllowServiceExternalIPs"
#define LOCALHOST_NODE_PORTS_GATE "KubeProxyNFTablesLocalhostNodePorts"

int feature_gates_format(json_object *mapping, char **pairs, struct error *error) {
    if (!json_object_is_type(mapping, json_type_object))
        return FAIL(error, "expected a mapping such as {" EXTERNAL_IPS_GATE ": false}");
    AUTO(strings_release) string_vector items = {};
    /* kube-proxy decodes null as false. */
    json_object_object_foreach(mapping, name, value)
        PUSH(items, format_string("%s=%s", name, value ? json_object_get_string(value) : "false"));
    *pairs = items.count ? strings_join(&items, ",") : nullptr;
    return 0;
}

int feature_gates_parse(const char *pairs, json_object *mapping, struct error *error) {
    AUTO(strings_release) string_vector items = {};
    strings_split(&items, pairs);
    FOR_EACH(item, items) {
        if (string_is_empty(*item))
            continue;
        char *value = *item;
        const char *name = trim_whitespace(strsep(&value, "="));
        bool enabled;
        if (!value)
            return FAIL(error, "expected NAME=true or NAME=false, got \"%s\"", name);
        value = trim_whitespace(value);
        if (boolean_parse(value, &enabled) < 0)
            return FAIL(error, "%s must be true or false, got \"%s\"", name, value);
        json_object_object_add(mapping, name, check_allocation(json_object_new_boolean(enabled)));
    }
    return 0;
}

static bool get_gate(json_object *gates, const char *name, bool default_value) {
    json_object *value = json_object_object_get(gates, name);
    return value ? json_object_get_boolean(value) : default_value;
}

int feature_gates_resolve(struct config *config, struct error *error) {
    AUTO_JSON json_object *gates = check_allocation(json_object_new_object());
    if (feature_gates_parse(config->feature_gates, gates, error) < 0)
        return -EINVAL;
    config->gates = (struct feature_gates){
        .allow_external_ips = get_gate(gates, EXTERNAL_IPS_GATE, true),
        .nftables_localhost_node_ports =
            get_gate(gates, LOCALHOST_NODE_PORTS_GATE, get_gate(gates, "AllAlpha", false))};

    AUTO(strings_release) string_vector ignored = {};
    json_object_object_foreach(gates, name, value) {
        (void)value;
        if (!strings_equal(name, EXTERNAL_IPS_GATE))
            PUSH(ignored, copy_string(name));
    }
    notices_add_list(&config->notices, &ignored, "these featureGates have no effect in zoneproxy");
    return 0;
}
