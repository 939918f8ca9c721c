#include "kube/proxy.h"

#include "base/address.h"
#include "base/http.h"

struct destination {
    const char *host; /* IPv6 in brackets */
    const char *port;
    bool is_address;
    struct address address;
};

/* "example.com" matches that name and its subdomains. ".example.com" and "*.example.com" match only
 * the subdomains. */
static bool matches_domain(const char *host, const char *pattern) {
    if (strncmp(pattern, "*.", 2) == 0)
        pattern++;
    size_t host_length = strlen(host), pattern_length = strlen(pattern);
    if (!pattern_length || pattern_length > host_length)
        return false;
    const char *suffix = host + host_length - pattern_length;
    return strcasecmp(suffix, pattern) == 0 &&
           (*pattern == '.' || suffix == host || suffix[-1] == '.');
}

/* `entry` is one item of NO_PROXY, and is modified. */
static bool matches_entry(const struct destination *destination, char *entry) {
    struct cidr range;
    struct address address;
    if (strings_equal(entry, "*"))
        return true;
    if (cidr_parse(entry, &range) == 0)
        return destination->is_address && cidr_contains(&range, &destination->address);

    char *colon = strrchr(entry, ':');
    bool has_port = colon && (colon == strchr(entry, ':') || colon[-1] == ']');
    if (has_port) {
        if (colon[1] && !strings_equal(colon + 1, destination->port))
            return false;
        *colon = '\0';
    }
    if (!destination->is_address)
        return matches_domain(destination->host, entry);
    int result = has_port ? address_parse_host(entry, &address) : address_parse(entry, &address);
    return result == 0 && address_equal(&address, &destination->address);
}

static bool is_loopback(const struct destination *destination) {
    if (!destination->is_address)
        return strings_equal(destination->host, "localhost");
    struct cidr loopback = cidr_make_loopback(address_get_family(&destination->address));
    return cidr_contains(&loopback, &destination->address);
}

static bool bypasses_proxy(const char *server) {
    AUTO(url_release) CURLU *url = check_allocation(curl_url());
    curl_url_set(url, CURLUPART_URL, server, 0);
    AUTO_FREE char *host = check_allocation(url_get_part(url, CURLUPART_HOST, 0));
    AUTO_FREE char *port = check_allocation(url_get_part(url, CURLUPART_PORT, CURLU_DEFAULT_PORT));
    struct destination destination = {.host = host, .port = port};
    destination.is_address = address_parse_host(host, &destination.address) == 0;

    AUTO(strings_release) string_vector entries = {};
    strings_split(&entries, string_or_default(getenv("NO_PROXY"), getenv("no_proxy")));
    FOR_EACH(entry, entries)
        if (matches_entry(&destination, *entry))
            return true;
    return is_loopback(&destination);
}

/* The error does not repeat `text`, which may contain a password. */
static int convert_proxy_url(const char *text, char **converted, struct error *error) {
    AUTO(url_release) CURLU *url = check_allocation(curl_url());
    AUTO_FREE char *absolute = format_string("%s%s", strstr(text, "://") ? "" : "http://", text);
    CURLUcode code = curl_url_set(url, CURLUPART_URL, absolute, CURLU_NON_SUPPORT_SCHEME);
    if (code)
        return FAIL(error, "%s", curl_url_strerror(code));
    AUTO_FREE char *scheme = url_get_part(url, CURLUPART_SCHEME, 0);
    bool is_socks = strings_equal(scheme, "socks5") || strings_equal(scheme, "socks5h");
    if (!is_socks && !strings_equal(scheme, "http") && !strings_equal(scheme, "https"))
        return FAIL(error, "the scheme must be http, https or socks5");
    /* Go lets a SOCKS proxy resolve the name. Its default port for an HTTP proxy is 80, whereas
     * libcurl's is 1080. */
    if (is_socks)
        curl_url_set(url, CURLUPART_SCHEME, "socks5h", CURLU_NON_SUPPORT_SCHEME);
    *converted =
        check_allocation(url_get_part(url, CURLUPART_URL, is_socks ? 0 : CURLU_DEFAULT_PORT));
    return 0;
}

int proxy_select(const char *server, char **proxy_url, struct error *error) {
    AUTO_FREE char *configured = TAKE(*proxy_url);
    if (configured)
        return convert_proxy_url(configured, proxy_url, error) < 0
                   ? FAIL_WITHIN(error, "the kubeconfig's proxy-url is invalid")
                   : 0;
    bool is_secure = strncmp(server, "https:", 6) == 0;
    const char *variable = is_secure ? "HTTPS_PROXY" : "HTTP_PROXY";
    const char *value =
        string_or_default(getenv(variable), getenv(is_secure ? "https_proxy" : "http_proxy"));
    struct error cause;
    if (!string_is_empty(value) && !bypasses_proxy(server) &&
        convert_proxy_url(value, proxy_url, &cause) < 0)
        log_warning("%s is invalid, so no proxy is used: %s", variable, cause.message);
    return 0;
}
