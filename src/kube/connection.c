#include "kube/connection.h"

static void set_blob(CURL *handle, CURLoption option, const byte_vector *data) {
    struct curl_blob blob = {.data = data->items, .len = data->count, .flags = CURL_BLOB_COPY};
    if (data->count)
        curl_easy_setopt(handle, option, &blob);
}

/* Empty strings keep libcurl from reading the environment. kubectl verifies an https proxy with the
 * cluster's TLS settings. */
static void set_proxy(CURL *handle, const struct kubeconfig *config) {
    curl_easy_setopt(handle, CURLOPT_NOPROXY, "");
    curl_easy_setopt(handle, CURLOPT_PROXY, string_or_default(config->proxy_url, ""));
    if (!config->proxy_url)
        return;
    set_blob(handle, CURLOPT_PROXY_CAINFO_BLOB, &config->sources[CREDENTIAL_CA].data);
    curl_easy_setopt(handle, CURLOPT_PROXY_SSL_VERIFYPEER, config->insecure ? 0L : 1L);
    curl_easy_setopt(handle, CURLOPT_PROXY_SSL_VERIFYHOST, config->insecure ? 0L : 2L);
}

/* libcurl verifies the name in the URL, so tls-server-name goes there and the real host here. */
static void set_server_name(struct transfer *transfer, const struct kubeconfig *config,
                            const char *path) {
    AUTO(url_release) CURLU *url = check_allocation(curl_url());
    curl_url_set(url, CURLUPART_URL, config->server, 0);
    AUTO_FREE char *host = check_allocation(url_get_part(url, CURLUPART_HOST, 0));
    if (curl_url_set(url, CURLUPART_HOST, config->tls_server_name, 0) != CURLUE_OK)
        return;
    AUTO_FREE char *base_url = url_get_part(url, CURLUPART_URL, 0);
    if (!base_url)
        return;
    bool ends_with_slash = base_url[strlen(base_url) - 1] == '/';
    AUTO_FREE char *request_url =
        format_string("%s%s", base_url, ends_with_slash ? path + 1 : path);
    AUTO_FREE char *rule = format_string("::%s:", host);
    transfer->connect_to = check_allocation(curl_slist_append(nullptr, rule));
    curl_easy_setopt(transfer->handle, CURLOPT_CONNECT_TO, transfer->connect_to);
    curl_easy_setopt(transfer->handle, CURLOPT_URL, request_url);
}

static void set_identity(struct transfer *transfer, const struct credentials *credentials) {
    const struct kubeconfig *config = &credentials->config;
    CURL *handle = transfer->handle;
    if (config->sources[CREDENTIAL_CA].data.count || config->insecure) {
        curl_easy_setopt(handle, CURLOPT_CAINFO, (char *)nullptr);
        curl_easy_setopt(handle, CURLOPT_CAPATH, (char *)nullptr);
    }
    curl_easy_setopt(handle, CURLOPT_SSL_VERIFYPEER, config->insecure ? 0L : 1L);
    curl_easy_setopt(handle, CURLOPT_SSL_VERIFYHOST, config->insecure ? 0L : 2L);
    set_blob(handle, CURLOPT_CAINFO_BLOB, &config->sources[CREDENTIAL_CA].data);
    set_blob(handle, CURLOPT_SSLCERT_BLOB, &config->sources[CREDENTIAL_CERTIFICATE].data);
    set_blob(handle, CURLOPT_SSLKEY_BLOB, &config->sources[CREDENTIAL_KEY].data);
    if (credentials_get_token(credentials))
        transfer_add_header(transfer, "Authorization: Bearer %s",
                            credentials_get_token(credentials));
}

void connection_configure(struct transfer *transfer, const struct credentials *credentials,
                          const char *path) {
    const struct kubeconfig *config = &credentials->config;
    set_proxy(transfer->handle, config);
    if (strncmp(config->server, "https:", 6) != 0)
        return;
    if (config->tls_server_name)
        set_server_name(transfer, config, path);
    set_identity(transfer, credentials);
}
