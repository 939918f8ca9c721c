#include "kube/kubeconfig.h"

#include "base/file.h"
#include "kube/proxy.h"

#include <curl/curl.h>
#include <openssl/evp.h>

#define SERVICE_ACCOUNT "/var/run/secrets/kubernetes.io/serviceaccount"

/* A mapping, and the file that its relative paths start from. */
struct config_entry {
    json_object *value;
    const char *file;
};

typedef VECTOR(struct config_entry) file_vector;

void kubeconfig_release(struct kubeconfig *config) {
    free(config->server);
    free(config->tls_server_name);
    free(config->proxy_url);
    FOR_EACH_IN(source, config->sources, CREDENTIAL_COUNT) {
        free(source->path);
        RELEASE(source->data);
    }
    free(config->exec.api_version);
    free(config->exec.install_hint);
    strings_release(&config->exec.arguments);
    strings_release(&config->exec.environment);
    json_object_put(config->exec.cluster);
    *config = (struct kubeconfig){};
}

static char *copy_field(json_object *mapping, const char *key) {
    const char *text = document_get_string(mapping, key);
    return string_is_empty(text) ? nullptr : copy_string(text);
}

/* Of several files, the first that defines a name counts. */
static int find_entry(const file_vector *files, const char *entry_type, const char *name,
                      struct config_entry *found, struct error *error) {
    AUTO_FREE char *plural = format_string("%ss", entry_type);
    AUTO(strings_release) string_vector defined_names = {};
    FOR_EACH(file, *files) {
        json_object *entries = document_get(file->value, plural);
        FOR_EACH_ITEM(entry, entries) {
            if (strings_equal(document_get_string(entry, "name"), name)) {
                *found = (struct config_entry){.value = document_get(entry, entry_type),
                                               .file = file->file};
                return 0;
            }
            PUSH(defined_names, copy_string(document_get_string(entry, "name")));
        }
    }
    AUTO_FREE char *list = strings_join(&defined_names, ", ");
    return FAIL(error, "no %s is named \"%s\"; the %s are: %s", entry_type,
                string_or_default(name, ""), plural, string_or_default(list, "none"));
}

static int decode_base64(const char *text, byte_vector *bytes) {
    int length = (int)strlen(text), written = 0, last = 0;
    RESERVE(*bytes, (size_t)length + 4);
    unsigned char *out = (unsigned char *)bytes->items;
    EVP_ENCODE_CTX *decoder = check_allocation(EVP_ENCODE_CTX_new());
    EVP_DecodeInit(decoder);
    bool valid =
        EVP_DecodeUpdate(decoder, out, &written, (const unsigned char *)text, length) >= 0 &&
        EVP_DecodeFinal(decoder, out + written, &last) >= 0;
    EVP_ENCODE_CTX_free(decoder);
    bytes->count = valid ? (size_t)(written + last) : 0;
    return bytes->count ? 0 : -EINVAL;
}

static int parse_credential_source(struct config_entry entry, const char *key,
                                   struct credential_source *source, struct error *error) {
    AUTO_FREE char *data_key = format_string("%s-data", key);
    const char *data = document_get_string(entry.value, data_key),
               *path = document_get_string(entry.value, key);
    if (!string_is_empty(data))
        return decode_base64(data, &source->data) < 0 ? FAIL(error, "%s is not base64", data_key)
                                                      : 0;
    if (!string_is_empty(path))
        source->path = path_resolve_relative(entry.file, path);
    return 0;
}

static bool is_source_set(const struct credential_source *source) {
    return source->path || source->data.count;
}

static int parse_flag(json_object *mapping, const char *key, bool *value, struct error *error) {
    const char *text = document_get_string(mapping, key);
    if (text && boolean_parse(text, value) < 0)
        return FAIL(error, "%s \"%s\" is neither true nor false", key, text);
    return 0;
}

static int parse_cluster(struct config_entry cluster, struct kubeconfig *config,
                         struct error *error) {
    config->server = copy_field(cluster.value, "server");
    config->tls_server_name = copy_field(cluster.value, "tls-server-name");
    config->proxy_url = copy_field(cluster.value, "proxy-url");
    struct credential_source *authority = &config->sources[CREDENTIAL_CA];
    if (parse_flag(cluster.value, "insecure-skip-tls-verify", &config->insecure, error) < 0 ||
        parse_credential_source(cluster, "certificate-authority", authority, error) < 0)
        return -EINVAL;
    if (config->insecure && is_source_set(authority))
        return FAIL(error, "remove either insecure-skip-tls-verify or the certificate authority");
    return 0;
}

static json_object *build_cluster_info(json_object *cluster) {
    static const char *const keys[] = {"server", "tls-server-name", "certificate-authority-data",
                                       "proxy-url"};
    json_object *info = check_allocation(json_object_new_object());
    FOR_EACH_IN(key, keys, COUNT_OF(keys))
        if (document_get_string(cluster, *key))
            document_set_string(info, *key, document_get_string(cluster, *key));
    json_object *extensions = document_get(cluster, "extensions");
    FOR_EACH_ITEM(entry, extensions) {
        if (strings_equal(document_get_string(entry, "name"), "client.authentication.k8s.io/exec"))
            document_set(info, "config", json_object_get(document_get(entry, "extension")));
    }
    return info;
}

static int parse_plugin(struct config_entry exec, json_object *cluster, struct exec_plugin *plugin,
                        struct error *error) {
    const char *command = document_get_string(exec.value, "command");
    plugin->api_version = copy_field(exec.value, "apiVersion");
    plugin->install_hint = copy_field(exec.value, "installHint");
    plugin->never_interactive =
        strings_equal(document_get_string(exec.value, "interactiveMode"), "Never");
    if (string_is_empty(command))
        return FAIL(error, "the exec plugin has no command");
    if (!strings_equal(plugin->api_version, "client.authentication.k8s.io/v1") &&
        !strings_equal(plugin->api_version, "client.authentication.k8s.io/v1beta1"))
        return FAIL(error,
                    "the exec plugin's apiVersion must be client.authentication.k8s.io/v1 or "
                    "v1beta1, not \"%s\"",
                    string_or_default(plugin->api_version, ""));
    PUSH(plugin->arguments,
         strchr(command, '/') ? path_resolve_relative(exec.file, command) : copy_string(command));
    document_to_strings(document_get(exec.value, "args"), &plugin->arguments);
    FOR_EACH_ITEM(variable, document_get(exec.value, "env")) {
        PUSH(plugin->environment,
             format_string("%s=%s", string_or_default(document_get_string(variable, "name"), ""),
                           string_or_default(document_get_string(variable, "value"), "")));
    }
    bool provide_cluster_info = false;
    if (parse_flag(exec.value, "provideClusterInfo", &provide_cluster_info, error) < 0)
        return -EINVAL;
    plugin->cluster = provide_cluster_info ? build_cluster_info(cluster) : nullptr;
    return 0;
}

static int parse_user(struct config_entry user, json_object *cluster, struct kubeconfig *config,
                      struct error *error) {
    struct credential_source *sources = config->sources;
    if (parse_credential_source(user, "client-certificate", &sources[CREDENTIAL_CERTIFICATE],
                                error) < 0 ||
        parse_credential_source(user, "client-key", &sources[CREDENTIAL_KEY], error) < 0)
        return -EINVAL;
    if (is_source_set(&sources[CREDENTIAL_CERTIFICATE]) != is_source_set(&sources[CREDENTIAL_KEY]))
        return FAIL(error, "a client certificate and a client key go together; one is missing");
    const char *token = document_get_string(user.value, "token"),
               *file = document_get_string(user.value, "tokenFile");
    if (!string_is_empty(token))
        append_string(&sources[CREDENTIAL_TOKEN].data, "%s", token);
    if (!string_is_empty(file))
        sources[CREDENTIAL_TOKEN].path = path_resolve_relative(user.file, file);
    /* Ignoring `as` would send requests with the wrong identity. */
    if (!string_is_empty(document_get_string(user.value, "as")))
        return FAIL(error, "impersonation (as) is not supported; use that user's own credentials");

    if (is_source_set(&sources[CREDENTIAL_TOKEN]) ||
        is_source_set(&sources[CREDENTIAL_CERTIFICATE]))
        return 0;
    if (document_get(user.value, "auth-provider") ||
        !string_is_empty(document_get_string(user.value, "username")))
        return FAIL(error, "auth-provider and passwords are not supported; use a token, a client "
                           "certificate or an exec plugin");
    struct config_entry exec = {.value = document_get(user.value, "exec"), .file = user.file};
    return exec.value ? parse_plugin(exec, cluster, &config->exec, error) : 0;
}

static int parse_context(const file_vector *files, const char *name, struct kubeconfig *config,
                         struct error *error) {
    FOR_EACH(file, *files)
        name = string_or_default(name, document_get_string(file->value, "current-context"));
    if (string_is_empty(name))
        return FAIL(error,
                    "current-context is not set; choose one with kubectl config use-context");
    struct config_entry context, cluster, user;
    if (find_entry(files, "context", name, &context, error) < 0 ||
        find_entry(files, "cluster", document_get_string(context.value, "cluster"), &cluster,
                   error) < 0 ||
        parse_cluster(cluster, config, error) < 0)
        return -EINVAL;
    const char *user_name = document_get_string(context.value, "user");
    if (string_is_empty(user_name))
        return 0;
    if (find_entry(files, "user", user_name, &user, error) < 0)
        return -EINVAL;
    return parse_user(user, cluster.value, config, error);
}

static int load_files(const string_vector *paths, const char *context, struct kubeconfig *config,
                      struct error *error) {
    file_vector files = {};
    int result = 0;
    FOR_EACH(path, *paths) {
        struct config_entry file = {.file = *path};
        result = document_load(*path, (struct document_options){}, &file.value, error);
        if (result < 0) {
            error_prefix(error, "kubeconfig");
            break;
        }
        PUSH(files, file);
    }
    if (result == 0) {
        result = parse_context(&files, context, config, error);
        if (result < 0) {
            AUTO_FREE char *names = strings_join(paths, ":");
            error_prefix(error, "kubeconfig %s", names);
        }
    }
    FOR_EACH(file, files)
        json_object_put(file->value);
    RELEASE(files);
    return result;
}

static void find_kubectl_files(string_vector *paths) {
    const char *listed = getenv("KUBECONFIG");
    AUTO_FREE char *list =
        string_is_empty(listed)
            ? format_string("%s/.kube/config", string_or_default(getenv("HOME"), ""))
            : copy_string(listed);
    for (char *rest = list; rest;) {
        const char *path = strsep(&rest, ":");
        if (file_get_stamp(path).size)
            PUSH(*paths, copy_string(path));
    }
}

static int load_in_cluster(bool uses_kubectl_defaults, struct kubeconfig *config,
                           struct error *error) {
    const char *host = getenv("KUBERNETES_SERVICE_HOST"), *port = getenv("KUBERNETES_SERVICE_PORT");
    if (string_is_empty(host) || string_is_empty(port))
        return FAIL(error, uses_kubectl_defaults
                               ? "found no kubeconfig; pass --kubeconfig FILE or set KUBECONFIG"
                               : "no cluster to serve; pass --kubeconfig FILE or --manifests DIR");
    config->server =
        format_string(strchr(host, ':') ? "https://[%s]:%s" : "https://%s:%s", host, port);
    config->sources[CREDENTIAL_CA].path = copy_string(SERVICE_ACCOUNT "/ca.crt");
    config->sources[CREDENTIAL_TOKEN].path = copy_string(SERVICE_ACCOUNT "/token");
    return 0;
}

static int normalize_server(struct kubeconfig *config, struct error *error) {
    if (!config->server)
        return FAIL(error, "the kubeconfig's cluster has no server; add one or pass --master URL");
    if (!strstr(config->server, "://"))
        replace_string(&config->server, format_string("https://%s", config->server));
    for (size_t end = strlen(config->server); config->server[end - 1] == '/'; end--)
        config->server[end - 1] = '\0';
    CURLU *url = check_allocation(curl_url());
    CURLUcode code = curl_url_set(url, CURLUPART_URL, config->server, CURLU_DISALLOW_USER);
    curl_url_cleanup(url);
    /* The address is not repeated, because it may contain a password. */
    if (code)
        return FAIL(error, "the API server's address is wrong: %s", curl_url_strerror(code));
    if (strncmp(config->server, "https://", 8) != 0 && strncmp(config->server, "http://", 7) != 0)
        return FAIL(error, "the API server's address must start with https://");
    return 0;
}

int kubeconfig_load(const struct kubeconfig_request *request, struct kubeconfig *config,
                    struct error *error) {
    AUTO(strings_release) string_vector paths = {};
    if (!string_is_empty(request->path))
        PUSH(paths, copy_string(request->path));
    else if (request->uses_kubectl_defaults)
        find_kubectl_files(&paths);

    struct kubeconfig loaded = {};
    int result = 0;
    if (paths.count)
        result = load_files(&paths, request->context, &loaded, error);
    else if (string_is_empty(request->master))
        result = load_in_cluster(request->uses_kubectl_defaults, &loaded, error);
    if (!string_is_empty(request->master))
        replace_string(&loaded.server, copy_string(request->master));
    if (result == 0)
        result = normalize_server(&loaded, error);
    if (result == 0)
        result = proxy_select(loaded.server, &loaded.proxy_url, error);
    if (result < 0)
        kubeconfig_release(&loaded);
    else
        *config = loaded;
    return result;
}
