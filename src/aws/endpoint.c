#include "aws/endpoint.h"

#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-.:[]"

constexpr usec REQUEST_TIMEOUT = 10 * SECOND;

const struct aws_service aws_arc_service = {
    .name = "arc-zonal-shift", .endpoint_variable = "AWS_ENDPOINT_URL_ARC_ZONAL_SHIFT"};
const struct aws_service aws_sts_service = {.name = "sts",
                                            .endpoint_variable = "AWS_ENDPOINT_URL_STS"};

static const struct partition {
    const char *name, *domain, *dual_stack_domain;
} partitions[] = {
    {.name = "aws", .domain = "amazonaws.com", .dual_stack_domain = "api.aws"},
    {.name = "aws-cn",
     .domain = "amazonaws.com.cn",
     .dual_stack_domain = "api.amazonwebservices.com.cn"},
    {.name = "aws-us-gov", .domain = "amazonaws.com", .dual_stack_domain = "api.aws"},
    {.name = "aws-eusc", .domain = "amazonaws.eu", .dual_stack_domain = "api.amazonwebservices.eu"},
    {.name = "aws-iso", .domain = "c2s.ic.gov", .dual_stack_domain = "api.aws.ic.gov"},
    {.name = "aws-iso-b", .domain = "sc2s.sgov.gov", .dual_stack_domain = "api.aws.scloud"},
    {.name = "aws-iso-e",
     .domain = "cloud.adc-e.uk",
     .dual_stack_domain = "api.cloud-aws.adc-e.uk"},
    {.name = "aws-iso-f", .domain = "csp.hci.ic.gov", .dual_stack_domain = "api.aws.hci.ic.gov"},
};

bool aws_variable_is_true(const char *name) {
    return strcasecmp(string_or_default(getenv(name), ""), "true") == 0;
}

static const struct partition *find_partition(const char *name) {
    FOR_EACH_IN(partition, partitions, COUNT_OF(partitions))
        if (strings_equal(partition->name, name))
            return partition;
    return nullptr;
}

/* NULL for an unknown partition. */
static char *build_regional_url(const struct aws_service *service, struct aws_region region) {
    const struct partition *partition = find_partition(region.partition);
    if (!partition)
        return nullptr;
    bool is_dual_stack = aws_variable_is_true("AWS_USE_DUALSTACK_ENDPOINT");
    bool is_fips_by_default = service == &aws_sts_service && !is_dual_stack &&
                              strings_equal(partition->name, "aws-us-gov");
    bool has_fips_suffix = aws_variable_is_true("AWS_USE_FIPS_ENDPOINT") && !is_fips_by_default;
    return format_string("https://%s%s.%s.%s", service->name, has_fips_suffix ? "-fips" : "",
                         region.name,
                         is_dual_stack ? partition->dual_stack_domain : partition->domain);
}

/* Includes "://". Returns 0 unless the scheme is http or https. */
static size_t get_scheme_length(const char *url) {
    static const char *const schemes[] = {"https://", "http://"};
    FOR_EACH_IN(scheme, schemes, COUNT_OF(schemes))
        if (strncmp(url, *scheme, strlen(*scheme)) == 0)
            return strlen(*scheme);
    return 0;
}

int aws_endpoint_resolve(const struct aws_service *service, struct aws_region region,
                         const char *base_url, struct aws_endpoint *endpoint, struct error *error) {
    AUTO_FREE char *regional_url = build_regional_url(service, region);
    base_url = string_or_default(base_url, getenv(service->endpoint_variable));
    base_url = string_or_default(base_url, getenv("AWS_ENDPOINT_URL"));
    base_url = string_or_default(base_url, regional_url);
    if (!base_url)
        return FAIL(error, "the AWS partition \"%s\" is unknown; set %s", region.partition,
                    service->endpoint_variable);

    size_t scheme_length = get_scheme_length(base_url);
    const char *host = base_url + scheme_length;
    size_t host_length = strspn(host, HOST_CHARACTERS);
    const char *base_path = host + host_length;
    bool has_path = !strings_equal(base_path, "") && !strings_equal(base_path, "/");
    if (!scheme_length || !host_length || has_path)
        return FAIL(error, "the endpoint of %s must be like https://HOST or https://HOST:PORT",
                    service->name);
    *endpoint = (struct aws_endpoint){
        .service = service,
        .region = copy_string(region.name),
        .host = check_allocation(strndup(host, host_length)),
        .base_url = check_allocation(strndup(base_url, scheme_length + host_length))};
    return 0;
}

void aws_endpoint_release(struct aws_endpoint *endpoint) {
    free(endpoint->region);
    free(endpoint->host);
    free(endpoint->base_url);
    *endpoint = (struct aws_endpoint){};
}

void aws_endpoint_prepare_transfer(const struct aws_endpoint *endpoint, struct transfer *transfer,
                                   const char *path, const char *form) {
    AUTO_FREE char *url = format_string("%s%s", endpoint->base_url, path);
    transfer_prepare(transfer, form ? "POST" : "GET", url, form, REQUEST_TIMEOUT);
    /* Otherwise STS answers in XML. */
    transfer_add_header(transfer, "Accept: application/json");
    const char *ca_bundle = getenv("AWS_CA_BUNDLE");
    if (!string_is_empty(ca_bundle))
        curl_easy_setopt(transfer->handle, CURLOPT_CAINFO, ca_bundle);
}
