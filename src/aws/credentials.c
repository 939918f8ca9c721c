#include "aws/credentials.h"

#include "aws/requests.h"

#include <sys/param.h>

#define ROLE_NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_+=,.@-"

constexpr usec REFRESH_MARGIN = 15 * MINUTE;
constexpr size_t REPLY_SIZE_LIMIT = 1 << 20;

/* After a failed refresh, the previous keys are used until they expire. */
static void fail_fetch(struct aws_credentials *credentials, const struct error *error) {
    aws_credentials_cancel(credentials);
    bool has_keys = get_wall_time() < credentials->keys.expires;
    if (has_keys)
        log_once(&credentials->refresh_failure_filter, LOG_WARNING,
                 "cannot refresh the AWS credentials that expire at %s: %s",
                 timestamp_to_string(credentials->keys.expires).text, error->message);
    credentials->ready(credentials->context, has_keys ? nullptr : error->message);
}

static void fail_step(struct aws_credentials *credentials, struct error *error) {
    const struct aws_chain *chain = &credentials->chain;
    if (credentials->state == AWS_FETCH_ASSUMED_ROLE)
        error_prefix(error, "assuming %s", chain->roles.items[chain->roles.count - 1].arn);
    if (credentials->state == AWS_FETCH_INSTANCE_TOKEN)
        error_prefix(error, "no other source is configured, and IMDSv2 gives no token");
    error_prefix(error, "AWS credentials from %s", chain->description);
    fail_fetch(credentials, error);
}

static void complete_fetch(struct aws_credentials *credentials) {
    aws_keys_release(&credentials->keys);
    credentials->keys = credentials->chain.keys;
    credentials->chain.keys = (struct aws_keys){};
    /* With a fixed margin, keys that last 15 minutes would be fetched for every request. */
    usec lifetime = MAX(credentials->keys.expires - get_wall_time(), 0);
    credentials->refresh_time = credentials->keys.expires - MIN(REFRESH_MARGIN, lifetime / 2);
    log_once(&credentials->source_filter, LOG_INFO, "using AWS credentials from %s",
             credentials->chain.description);
    log_filter_reset(&credentials->refresh_failure_filter);
    aws_credentials_cancel(credentials);
    credentials->ready(credentials->context, nullptr);
}

/* `keys` is NULL for a web identity. */
static int start_sts_request(struct aws_credentials *credentials, const struct aws_keys *keys,
                             struct error *error) {
    credentials->state = AWS_FETCH_ASSUMED_ROLE;
    if (aws_prepare_sts_request(&credentials->transfer, credentials->region, &credentials->chain,
                                keys, error) < 0)
        return -EINVAL;
    transfer_start(credentials->http, &credentials->transfer);
    return 0;
}

/* Continues once `chain.keys` is set. */
static int follow_chain(struct aws_credentials *credentials, struct error *error) {
    if (credentials->chain.roles.count)
        return start_sts_request(credentials, &credentials->chain.keys, error);
    complete_fetch(credentials);
    return 0;
}

static int handle_keys(struct aws_credentials *credentials, const byte_vector *body,
                       struct error *error) {
    AUTO_JSON json_object *reply = json_parse_mapping(body->items, body->count);
    bool is_from_sts = credentials->state == AWS_FETCH_ASSUMED_ROLE;
    json_object *keys = is_from_sts ? aws_find_sts_credentials(reply) : reply;
    if (aws_keys_decode(&credentials->chain.keys, keys, error) < 0)
        return -EINVAL;
    if (is_from_sts)
        aws_chain_pop_role(&credentials->chain);
    return follow_chain(credentials, error);
}

static int handle_instance_text(struct aws_credentials *credentials, const byte_vector *body,
                                struct error *error) {
    AUTO_FREE char *text = format_string("%.*s", (int)body->count, body->count ? body->items : "");
    const char *value = trim_whitespace(text);
    const char *role_name = "";
    if (credentials->state == AWS_FETCH_INSTANCE_TOKEN) {
        if (!*value || !is_valid_header_value(value))
            return FAIL(error, "the reply is empty or contains a control character");
        credentials->instance_token = copy_string(value);
        credentials->state = AWS_FETCH_INSTANCE_ROLE_NAME;
    } else {
        if (!*value || value[strspn(value, ROLE_NAME_CHARACTERS)])
            return FAIL(error, "the metadata service's reply is not a role name");
        role_name = value;
        credentials->state = AWS_FETCH_KEYS;
    }
    aws_prepare_instance_role_request(&credentials->transfer, credentials->chain.url,
                                      credentials->instance_token, role_name);
    transfer_start(credentials->http, &credentials->transfer);
    return 0;
}

/* Omits STS's message, which can quote the request and its tokens. */
static int decode_error_reply(const struct aws_credentials *credentials, struct error *error) {
    const struct transfer *transfer = &credentials->transfer;
    if (credentials->state == AWS_FETCH_INSTANCE_ROLE_NAME && transfer->status == 404)
        return FAIL(error, "the instance has no role");
    AUTO_JSON json_object *reply = json_parse_mapping(transfer->body.items, transfer->body.count);
    const char *code = document_get_string(reply, "Error.Code");
    if (code)
        return FAIL(error, "HTTP %ld %.64s", transfer->status, code);
    return FAIL(error, "HTTP %ld", transfer->status);
}

static void on_reply(void *context, CURLcode code, const char *failure) {
    struct aws_credentials *credentials = context;
    assert(credentials->state != AWS_FETCH_IDLE && credentials->state != AWS_FETCH_PROCESS);
    struct error error;
    int result;
    if (failure)
        result = FAIL(&error, "%s", failure);
    else if (credentials->transfer.status != 200)
        result = decode_error_reply(credentials, &error);
    else if (credentials->state == AWS_FETCH_KEYS || credentials->state == AWS_FETCH_ASSUMED_ROLE)
        result = handle_keys(credentials, &credentials->transfer.body, &error);
    else
        result = handle_instance_text(credentials, &credentials->transfer.body, &error);
    if (result < 0)
        fail_step(credentials, &error);
}

static void on_process_finished(void *context, const byte_vector *output, const char *failure) {
    struct aws_credentials *credentials = context;
    assert(credentials->state == AWS_FETCH_PROCESS);
    struct error error;
    int result = failure ? FAIL(&error, "%s", failure) : handle_keys(credentials, output, &error);
    if (result < 0)
        fail_step(credentials, &error);
}

static int start_process(struct aws_credentials *credentials, struct error *error) {
    char *arguments[] = {"/bin/sh", "-c", credentials->chain.command};
    credentials->state = AWS_FETCH_PROCESS;
    credentials->process = (struct process){
        .finished = on_process_finished, .context = credentials, .timeout = MINUTE};
    return process_start(&credentials->process,
                         &(string_vector){.items = arguments, .count = COUNT_OF(arguments)},
                         &(string_vector){}, false, error);
}

static int start_source(struct aws_credentials *credentials, struct error *error) {
    struct transfer *transfer = &credentials->transfer;
    *transfer = (struct transfer){
        .finished = on_reply, .context = credentials, .body_limit = REPLY_SIZE_LIMIT};
    switch (credentials->chain.type) {
    case AWS_SOURCE_KEYS:
        return follow_chain(credentials, error);
    case AWS_SOURCE_PROCESS:
        return start_process(credentials, error);
    case AWS_SOURCE_WEB_IDENTITY:
        return start_sts_request(credentials, nullptr, error);
    case AWS_SOURCE_CONTAINER:
        credentials->state = AWS_FETCH_KEYS;
        if (aws_prepare_container_request(transfer, credentials->chain.url, error) < 0)
            return -EINVAL;
        break;
    case AWS_SOURCE_INSTANCE:
        credentials->state = AWS_FETCH_INSTANCE_TOKEN;
        aws_prepare_instance_token_request(transfer, credentials->chain.url);
        break;
    }
    transfer_start(credentials->http, transfer);
    return 0;
}

void aws_credentials_fetch(struct aws_credentials *credentials) {
    assert(credentials->state == AWS_FETCH_IDLE);
    struct error error;
    if (get_wall_time() < credentials->refresh_time)
        credentials->ready(credentials->context, nullptr);
    else if (aws_chain_resolve(&credentials->chain, &error) < 0)
        fail_fetch(credentials, &error);
    else if (start_source(credentials, &error) < 0)
        fail_step(credentials, &error);
}

void aws_credentials_invalidate(struct aws_credentials *credentials) {
    aws_keys_release(&credentials->keys);
    credentials->refresh_time = 0;
}

void aws_credentials_cancel(struct aws_credentials *credentials) {
    process_stop(&credentials->process);
    transfer_release(&credentials->transfer);
    aws_chain_release(&credentials->chain);
    replace_string(&credentials->instance_token, nullptr);
    credentials->state = AWS_FETCH_IDLE;
}

void aws_credentials_release(struct aws_credentials *credentials) {
    aws_credentials_cancel(credentials);
    aws_credentials_invalidate(credentials);
}
