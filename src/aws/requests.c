#include "aws/requests.h"

#include "aws/signature.h"
#include "base/address.h"
#include "base/file.h"

constexpr usec LOCAL_REQUEST_TIMEOUT = 5 * SECOND;

static void prepare_local_request(struct transfer *transfer, const char *method, const char *url,
                                  const char *body) {
    transfer_prepare(transfer, method, url, body, LOCAL_REQUEST_TIMEOUT);
    curl_easy_setopt(transfer->handle, CURLOPT_PROXY, "");
}

/* The kubelet rotates these files, so each request reads its token again. NULL after a failure. */
static char *read_token(const char *path, struct error *error) {
    AUTO(bytes_release) byte_vector contents = {};
    if (file_read(path, SMALL_FILE_LIMIT, &contents, error) < 0)
        return nullptr;
    return copy_string(trim_whitespace(contents.items));
}

/* The authorization token is a secret, so without TLS it is sent only to loopback or to the
 * container credentials agent. */
static bool is_trusted_url(const char *url) {
    static const char *const ranges[] = {"127.0.0.0/8", "::1/128", "169.254.170.2/32",
                                         "169.254.170.23/32", "fd00:ec2::23/128"};
    AUTO(url_release) CURLU *parsed = check_allocation(curl_url());
    if (curl_url_set(parsed, CURLUPART_URL, url, 0) != CURLUE_OK)
        return false;
    AUTO_FREE char *host = url_get_part(parsed, CURLUPART_HOST, 0);
    if (!host)
        return false;
    if (strncmp(url, "https://", 8) == 0 || strings_equal(host, "localhost"))
        return true;
    struct address address;
    if (address_parse_host(host, &address) < 0)
        return false;
    FOR_EACH_IN(entry, ranges, COUNT_OF(ranges)) {
        struct cidr range;
        if (cidr_parse(*entry, &range) == 0 && cidr_contains(&range, &address))
            return true;
    }
    return false;
}

int aws_prepare_container_request(struct transfer *transfer, const char *url, struct error *error) {
    if (!is_trusted_url(url))
        return FAIL(
            error,
            "AWS_CONTAINER_CREDENTIALS_FULL_URI must be https, loopback or the Pod Identity agent");
    const char *token_path = getenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
    AUTO_FREE char *token = string_is_empty(token_path)
                                ? copy_string(getenv("AWS_CONTAINER_AUTHORIZATION_TOKEN"))
                                : read_token(token_path, error);
    if (!token)
        return -EINVAL;
    if (!is_valid_header_value(token))
        return FAIL(error, "the authorization token contains a control character");
    prepare_local_request(transfer, "GET", url, nullptr);
    if (!string_is_empty(token))
        transfer_add_header(transfer, "Authorization: %s", token);
    return 0;
}

void aws_prepare_instance_token_request(struct transfer *transfer, const char *base_url) {
    AUTO_FREE char *url = format_string("%s/latest/api/token", base_url);
    prepare_local_request(transfer, "PUT", url, "");
    transfer_add_header(transfer, "X-aws-ec2-metadata-token-ttl-seconds: 60");
}

void aws_prepare_instance_role_request(struct transfer *transfer, const char *base_url,
                                       const char *token, const char *role_name) {
    AUTO_FREE char *url =
        format_string("%s/latest/meta-data/iam/security-credentials/%s", base_url, role_name);
    prepare_local_request(transfer, "GET", url, nullptr);
    transfer_add_header(transfer, "X-aws-ec2-metadata-token: %s", token);
}

static void append_parameter(byte_vector *form, const char *name, const char *value) {
    if (string_is_empty(value))
        return;
    AUTO_FREE char *escaped = url_escape(value);
    append_string(form, "%s%s=%s", form->count ? "&" : "", name, escaped);
}

int aws_prepare_sts_request(struct transfer *transfer, struct aws_region region,
                            const struct aws_chain *chain, const struct aws_keys *keys,
                            struct error *error) {
    assert(chain->roles.count > 0);
    const struct aws_role *role = &chain->roles.items[chain->roles.count - 1];
    AUTO(aws_endpoint_release) struct aws_endpoint endpoint = {};
    if (aws_endpoint_resolve(&aws_sts_service, region, nullptr, &endpoint, error) < 0)
        return -EINVAL;
    AUTO(bytes_release) byte_vector form = {};
    append_parameter(&form, "Action", keys ? "AssumeRole" : "AssumeRoleWithWebIdentity");
    append_parameter(&form, "Version", "2011-06-15");
    append_parameter(&form, "RoleArn", role->arn);
    append_parameter(&form, "RoleSessionName", role->session_name);
    append_parameter(&form, "DurationSeconds", role->duration_seconds);
    if (keys) {
        append_parameter(&form, "ExternalId", role->external_id);
        aws_prepare_signed_transfer(&endpoint, transfer, "/", form.items, keys);
        return 0;
    }
    AUTO_FREE char *token = read_token(chain->token_path, error);
    if (!token)
        return -EINVAL;
    append_parameter(&form, "WebIdentityToken", token);
    aws_endpoint_prepare_transfer(&endpoint, transfer, "/", form.items);
    return 0;
}

json_object *aws_find_sts_credentials(json_object *reply) {
    json_object *result = document_get(reply, "AssumeRoleResponse.AssumeRoleResult");
    if (!result)
        result = document_get(reply,
                              "AssumeRoleWithWebIdentityResponse.AssumeRoleWithWebIdentityResult");
    return document_get(result, "Credentials");
}
