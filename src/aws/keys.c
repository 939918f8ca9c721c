#include "aws/keys.h"

bool is_valid_header_value(const char *value) {
    for (; value && *value; value++)
        if (*value < ' ' || *value > '~')
            return false;
    return true;
}

int aws_keys_set(struct aws_keys *keys, const char *access_key, const char *secret_key,
                 const char *session_token, struct error *error) {
    if (string_is_empty(access_key) || string_is_empty(secret_key) ||
        !is_valid_header_value(access_key) || !is_valid_header_value(session_token))
        return FAIL(error, "the access key, secret key or session token is missing or invalid");
    replace_string(&keys->access_key, copy_string(access_key));
    replace_string(&keys->secret_key, copy_string(secret_key));
    replace_string(&keys->session_token, copy_string(session_token));
    keys->expires = NEVER;
    return 0;
}

/* STS sends seconds since the epoch, and the other sources send RFC 3339. */
static int decode_expiration(json_object *value, usec *expires) {
    if (json_object_is_type(value, json_type_double) || json_object_is_type(value, json_type_int)) {
        int64_t seconds = json_object_get_int64(value);
        if (seconds < 0 || seconds > NEVER / SECOND)
            return -ERANGE;
        *expires = seconds * SECOND;
        return 0;
    }
    const char *timestamp = json_object_get_string(value);
    *expires = NEVER;
    return string_is_empty(timestamp) ? 0 : timestamp_parse(timestamp, expires);
}

int aws_keys_decode(struct aws_keys *keys, json_object *object, struct error *error) {
    usec expires;
    if (!object)
        return FAIL(error, "the reply is not a JSON object with credentials");
    if (decode_expiration(document_get(object, "Expiration"), &expires) < 0)
        return FAIL(error, "Expiration is neither an RFC 3339 timestamp nor a Unix time");
    const char *session_token = string_or_default(document_get_string(object, "SessionToken"),
                                                  document_get_string(object, "Token"));
    if (aws_keys_set(keys, document_get_string(object, "AccessKeyId"),
                     document_get_string(object, "SecretAccessKey"), session_token, error) < 0)
        return -EINVAL;
    keys->expires = expires;
    return 0;
}

void aws_keys_release(struct aws_keys *keys) {
    free(keys->access_key);
    free(keys->secret_key);
    free(keys->session_token);
    *keys = (struct aws_keys){};
}
