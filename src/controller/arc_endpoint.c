#include "controller/arc_endpoint.h"

constexpr size_t ARN_LENGTH_LIMIT = 1024;

enum arn_field { ARN_PREFIX, ARN_PARTITION, ARN_SERVICE, ARN_REGION, ARN_ACCOUNT, ARN_FIELD_COUNT };

/* Splits `arn` in place. */
static int parse_arn(char *arn, const char *fields[ARN_FIELD_COUNT]) {
    if (strlen(arn) > ARN_LENGTH_LIMIT)
        return -EINVAL;
    char *resource = arn;
    FOR_EACH_IN(field, fields, ARN_FIELD_COUNT)
        *field = strsep(&resource, ":");
    bool is_valid = !string_is_empty(resource) && strings_equal(fields[ARN_PREFIX], "arn") &&
                    strncmp(fields[ARN_PARTITION], "aws", 3) == 0 &&
                    !string_is_empty(fields[ARN_REGION]) && is_dns_label(fields[ARN_REGION]);
    return is_valid ? 0 : -EINVAL;
}

int arc_endpoint_resolve(const char *arn, const char *base_url, struct arc_endpoint *endpoint,
                         struct error *error) {
    AUTO_FREE char *arn_copy = copy_string(arn);
    const char *fields[ARN_FIELD_COUNT];
    if (parse_arn(arn_copy, fields) < 0)
        return FAIL(error,
                    "--arc-resource \"%s\" is not an ARN with a region, such as "
                    "arn:aws:eks:us-east-1:123456789012:cluster/NAME or that of a load balancer",
                    arn);
    struct aws_region region = {.partition = fields[ARN_PARTITION], .name = fields[ARN_REGION]};
    if (aws_endpoint_resolve(&aws_arc_service, region, base_url, &endpoint->server, error) < 0)
        return -EINVAL;
    AUTO_FREE char *escaped = url_escape(arn);
    endpoint->partition = copy_string(region.partition);
    endpoint->path = format_string("/managedresources/%s", escaped);
    return 0;
}

void arc_endpoint_release(struct arc_endpoint *endpoint) {
    aws_endpoint_release(&endpoint->server);
    free(endpoint->partition);
    free(endpoint->path);
    *endpoint = (struct arc_endpoint){};
}
