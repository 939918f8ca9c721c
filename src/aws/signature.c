#include "aws/signature.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <time.h>

#define ALGORITHM "AWS4-HMAC-SHA256"

struct digest {
    unsigned char bytes[SHA256_DIGEST_LENGTH];
};

struct hex {
    char text[2 * SHA256_DIGEST_LENGTH + 1];
};

static struct hex digest_to_hex(struct digest digest) {
    struct hex hex;
    for (size_t i = 0; i < sizeof(digest.bytes); i++)
        sprintf(hex.text + 2 * i, "%02x", digest.bytes[i]);
    return hex;
}

static struct hex compute_sha256(const char *text) {
    struct digest digest;
    check_allocation(SHA256((const unsigned char *)text, strlen(text), digest.bytes));
    return digest_to_hex(digest);
}

static struct digest compute_hmac(const void *key, size_t size, const char *text) {
    struct digest digest;
    check_allocation(HMAC(EVP_sha256(), key, (int)size, (const unsigned char *)text, strlen(text),
                          digest.bytes, nullptr));
    return digest;
}

/* Each segment is escaped once more, so %3A is signed as %253A. */
static char *build_canonical_path(const char *path) {
    AUTO_FREE char *copy = copy_string(path);
    AUTO(strings_release) string_vector segments = {};
    for (char *rest = copy; rest;)
        PUSH(segments, url_escape(strsep(&rest, "/")));
    return strings_join(&segments, "/");
}

void aws_prepare_signed_transfer(const struct aws_endpoint *endpoint, struct transfer *transfer,
                                 const char *path, const char *form, const struct aws_keys *keys) {
    aws_endpoint_prepare_transfer(endpoint, transfer, path, form);
    const char *service = endpoint->service->name, *region = endpoint->region;
    char timestamp[20], day[12];
    struct tm fields;
    gmtime_r(&(time_t){get_wall_time() / SECOND}, &fields);
    strftime(timestamp, sizeof(timestamp), "%Y%m%dT%H%M%SZ", &fields);
    strftime(day, sizeof(day), "%Y%m%d", &fields);

    const struct {
        const char *name, *value;
    } headers[] = {
        {.name = "content-type", .value = form ? "application/x-www-form-urlencoded" : nullptr},
        {.name = "host", .value = endpoint->host},
        {.name = "x-amz-date", .value = timestamp},
        {.name = "x-amz-security-token", .value = keys->session_token}};
    AUTO(bytes_release) byte_vector lines = {};
    AUTO(bytes_release) byte_vector names = {};
    FOR_EACH_IN(header, headers, COUNT_OF(headers)) {
        if (string_is_empty(header->value))
            continue;
        append_string(&lines, "%s:%s\n", header->name, header->value);
        append_string(&names, "%s%s", names.count ? ";" : "", header->name);
        transfer_add_header(transfer, "%s: %s", header->name, header->value);
    }
    AUTO_FREE char *signed_path = build_canonical_path(path);
    AUTO_FREE char *request =
        format_string("%s\n%s\n\n%s\n%s\n%s", form ? "POST" : "GET", signed_path, lines.items,
                      names.items, compute_sha256(string_or_default(form, "")).text);
    AUTO_FREE char *scope = format_string("%s/%s/%s/aws4_request", day, region, service);
    AUTO_FREE char *string_to_sign =
        format_string(ALGORITHM "\n%s\n%s\n%s", timestamp, scope, compute_sha256(request).text);

    AUTO_FREE char *secret = format_string("AWS4%s", keys->secret_key);
    struct digest key = compute_hmac(secret, strlen(secret), day);
    const char *const steps[] = {region, service, "aws4_request", string_to_sign};
    FOR_EACH_IN(step, steps, COUNT_OF(steps))
        key = compute_hmac(&key, sizeof(key), *step);
    transfer_add_header(
        transfer, "Authorization: " ALGORITHM " Credential=%s/%s, SignedHeaders=%s, Signature=%s",
        keys->access_key, scope, names.items, digest_to_hex(key).text);
}
