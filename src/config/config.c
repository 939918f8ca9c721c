/* Decides for each setting whether the flag, the file or the default applies. */
#include "config/config.h"

#include "config/notices.h"

#define CONFIG_API_VERSION "kubeproxy.config.k8s.io/v1alpha1"

struct loader {
    const struct arguments *arguments;
    struct config *config;
    json_object *file;
    const char *mode;
    string_vector paths_read;
    string_vector ineffective_settings, overridden_flags;
};

/* kubeadm writes nearly every field as a zero value, which selects the default. */
static bool is_zero_value(json_object *value) {
    static const char *const zeros[] = {"", "0", "0s", "false"};
    if (json_object_is_type(value, json_type_object)) {
        json_object_object_foreach(value, key, member) {
            (void)key;
            if (!is_zero_value(member))
                return false;
        }
        return true;
    }
    if (!document_is_scalar(value))
        return !document_get_length(value);
    FOR_EACH_IN(zero, zeros, COUNT_OF(zeros))
        if (strings_equal(json_object_get_string(value), *zero))
            return true;
    return false;
}

static char *get_field_path(const struct loader *loader, const struct flag *flag) {
    if (!(flag->traits & SETTING_PER_MODE))
        return copy_string(flag->field);
    /* ipvs mode has periods of its own, and takes the rest from the iptables section. */
    const char *section = strings_equal(loader->mode, "ipvs") && flag->type != FLAG_DURATION
                              ? "iptables"
                              : loader->mode;
    return format_string("%s.%s", section, flag->field);
}

static int convert_file_value(const struct flag *flag, json_object *value, char **text,
                              struct error *error) {
    if (!value || (is_zero_value(value) && !(flag->traits & SETTING_ZERO_IS_VALID)))
        return 0;
    if (flag->traits & SETTING_BOOL_MAP)
        return feature_gates_format(value, text, error);
    if (document_is_scalar(value)) {
        const char *scalar = json_object_get_string(value);
        *text = *scalar ? copy_string(scalar) : nullptr;
        return 0;
    }
    if (flag->type != FLAG_LIST || (flag->offset != NO_EFFECT && !document_get_length(value)))
        return FAIL(error, "expected %s, got %.200s",
                    flag->type == FLAG_LIST ? "a list" : "a single value", document_to_json(value));
    AUTO(strings_release) string_vector items = {};
    document_to_strings(value, &items);
    *text = strings_join(&items, ",");
    return 0;
}

static json_object *encode_effective_value(const struct flag *flag, const void *member) {
    if (flag->type == FLAG_BOOL)
        return json_object_new_boolean(*(const bool *)member);
    if (flag->type == FLAG_INTEGER)
        return json_object_new_int64(*(const int64_t *)member);
    if (flag->type == FLAG_SECONDS) {
        AUTO_FREE char *digits = format_string("%.10g", usec_to_seconds(*(const usec *)member));
        return json_object_new_double_s(usec_to_seconds(*(const usec *)member), digits);
    }
    if (flag->type == FLAG_DURATION)
        return json_object_new_string(duration_to_string(*(const usec *)member).text);
    const char *text = string_or_default(*(char *const *)member, "");
    if (flag->type == FLAG_STRING)
        return json_object_new_string(text);
    if (flag->traits & SETTING_BOOL_MAP) {
        json_object *mapping = check_allocation(json_object_new_object());
        feature_gates_parse(text, mapping, &(struct error){}); /* config_resolve() reports it */
        return mapping;
    }
    AUTO(strings_release) string_vector items = {};
    strings_split(&items, text);
    return document_from_strings(&items);
}

static int load_setting(struct loader *loader, const struct flag *flag, const char *flag_value,
                        struct error *error) {
    struct config *config = loader->config;
    AUTO_FREE char *path = get_field_path(loader, flag);
    AUTO_FREE char *file_value = nullptr;
    if (flag_value && loader->file && !(flag->traits & SETTING_OVERRIDES_FILE)) {
        PUSH(loader->overridden_flags, format_string("--%s", flag->name));
        flag_value = nullptr;
    }
    if (flag->field &&
        convert_file_value(flag, document_get(loader->file, path), &file_value, error) < 0)
        return FAIL_WITHIN(error, "%s: %s", config->file, path);
    if (flag_assign(flag, flag_value ? flag_value : file_value, config, error) < 0)
        return flag_value ? FAIL_WITHIN(error, "--%s", flag->name)
                          : FAIL_WITHIN(error, "%s: %s", config->file, path);
    if (flag->offset == NO_EFFECT && (flag_value || file_value) &&
        !strings_contain(&loader->paths_read, path))
        PUSH(loader->ineffective_settings,
             flag_value ? format_string("--%s", flag->name) : copy_string(path));
    if (flag->field)
        PUSH(loader->paths_read, copy_string(path));
    return 0;
}

static bool is_field_prefix(const struct loader *loader, const char *path) {
    size_t length = strlen(path);
    FOR_EACH(read_path, loader->paths_read)
        if (strncmp(*read_path, path, length) == 0 && (*read_path)[length] == '.')
            return true;
    return false;
}

static bool is_per_mode_field(const char *path) {
    const char *dot = strchr(path, '.');
    if (strncmp(path, "iptables", 8) != 0 && strncmp(path, "nftables", 8) != 0)
        return false;
    FOR_EACH_IN(flag, agent_flags.flags, agent_flags.count)
        if (flag->traits & SETTING_PER_MODE && dot && strings_equal(dot + 1, flag->field))
            return true;
    return false;
}

static int check_keys(struct loader *loader, json_object *mapping, const char *prefix,
                      struct error *error) {
    json_object_object_foreach(mapping, key, value) {
        AUTO_FREE char *path = format_string("%s%s", prefix, key);
        bool is_section = is_field_prefix(loader, path) || strings_equal(path, "nftables");
        /* A key with a dot has the path of a nested key, but is not read as one. */
        bool is_known = strings_contain(&loader->paths_read, path) && !strchr(key, '.');
        if (is_section && json_object_is_type(value, json_type_object)) {
            AUTO_FREE char *nested_prefix = format_string("%s.", path);
            if (check_keys(loader, value, nested_prefix, error) < 0)
                return -EINVAL;
        } else if (is_section && !is_zero_value(value)) {
            return FAIL(error, "%s: %s: expected a mapping", loader->config->file, path);
        } else if (is_per_mode_field(path) && !strings_contain(&loader->paths_read, path)) {
            if (!is_zero_value(value))
                PUSH(loader->ineffective_settings, copy_string(path));
        } else if (!is_section && !is_known) {
            PUSH(loader->config->notices,
                 format_string("%s: ignoring the unknown key %s", loader->config->file, path));
        }
    }
    return 0;
}

static int load_file(struct loader *loader, const char *path, struct error *error) {
    AUTO(strings_release) string_vector warnings = {};
    struct document_options options = {.merge_json_keys = true, .warnings = &warnings};
    if (document_load(path, options, &loader->file, error) < 0)
        return FAIL_WITHIN(error, "--config");
    FOR_EACH(warning, warnings)
        PUSH(loader->config->notices, format_string("%s: %s", path, *warning));
    if (!strings_equal(document_get_string(loader->file, "kind"), "KubeProxyConfiguration") ||
        !strings_equal(document_get_string(loader->file, "apiVersion"), CONFIG_API_VERSION))
        return FAIL(error, "%s must have kind: KubeProxyConfiguration and apiVersion: %s", path,
                    CONFIG_API_VERSION);
    PUSH(loader->paths_read, copy_string("kind"));
    PUSH(loader->paths_read, copy_string("apiVersion"));
    PUSH(loader->paths_read, copy_string("metadata"));
    replace_string(&loader->config->file, copy_string(path));
    return 0;
}

static void build_effective_config(const struct loader *loader) {
    struct config *config = loader->config;
    config->effective = check_allocation(json_object_new_object());
    document_set_string(config->effective, "apiVersion", CONFIG_API_VERSION);
    document_set_string(config->effective, "kind", "KubeProxyConfiguration");
    FOR_EACH_IN(flag, agent_flags.flags, agent_flags.count) {
        AUTO_FREE char *path = get_field_path(loader, flag);
        if (flag->field && flag->offset != NO_EFFECT)
            document_set(
                config->effective, path,
                check_allocation(encode_effective_value(flag, (char *)config + flag->offset)));
    }
}

/* A file whose bindAddress is IPv6 moves the default listeners to that family. */
static void apply_bind_address_family(const struct loader *loader) {
    struct config *config = loader->config;
    if (!loader->file || !strchr(string_or_default(config->bind_address, ""), ':'))
        return;
    if (is_zero_value(document_get(loader->file, "healthzBindAddress")))
        replace_string(&config->healthz_bind_address, copy_string("[::]:10256"));
    if (is_zero_value(document_get(loader->file, "metricsBindAddress")))
        replace_string(&config->metrics_bind_address, copy_string("[::1]:10249"));
}

static int load_settings(struct loader *loader, bool as_kube_proxy, struct error *error) {
    const struct arguments *arguments = loader->arguments;
    struct config *config = loader->config;
    const char *path = arguments_get_value(arguments, "config");
    if (!string_is_empty(path) && load_file(loader, path, error) < 0)
        return -EINVAL;
    if (loader->file)
        loader->mode = string_or_default(document_get_string(loader->file, "mode"), "iptables");
    else
        loader->mode = string_or_default(arguments_get_value(arguments, "proxy-mode"),
                                         as_kube_proxy ? "iptables" : "nftables");
    if (!strings_equal(loader->mode, "nftables") && !strings_equal(loader->mode, "iptables") &&
        !strings_equal(loader->mode, "ipvs"))
        return FAIL(error, "%s \"%s\" is not one of nftables, iptables, ipvs",
                    loader->file ? "the config file's mode" : "--proxy-mode", loader->mode);

    for (size_t i = 0; i < agent_flags.count; i++)
        if (load_setting(loader, &agent_flags.flags[i], arguments->values[i], error) < 0)
            return -EINVAL;
    if (loader->file && check_keys(loader, loader->file, "", error) < 0)
        return -EINVAL;
    replace_string(&config->mode, copy_string(loader->mode));
    apply_bind_address_family(loader);
    notices_add_list(&config->notices, &loader->overridden_flags,
                     "--config replaces these flags, so they have no effect");
    notices_add_list(&config->notices, &loader->ineffective_settings,
                     "these settings have no effect in zoneproxy");
    build_effective_config(loader);
    return config_resolve(config, error);
}

int config_load(const struct arguments *arguments, bool as_kube_proxy, struct config *config,
                struct error *error) {
    *config = (struct config){};
    struct loader loader = {.arguments = arguments, .config = config};
    int result = load_settings(&loader, as_kube_proxy, error);
    json_object_put(loader.file);
    strings_release(&loader.paths_read);
    strings_release(&loader.ineffective_settings);
    strings_release(&loader.overridden_flags);
    return result;
}

void config_release(struct config *config) {
    flags_release(agent_flags, config);
    free(config->node_name);
    RELEASE(config->cluster_cidrs);
    RELEASE(config->node_port_ranges);
    json_object_put(config->effective);
    strings_release(&config->notices);
}
