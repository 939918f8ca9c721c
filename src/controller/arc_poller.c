#include "controller/arc_poller.h"

#include "aws/signature.h"

#include <sys/param.h>

constexpr size_t ERROR_MESSAGE_LIMIT = 400;

static void schedule_poll(struct arc_poller *poller, usec delay) {
    poller->state = ARC_POLLER_WAITING;
    timer_start_after(&poller->timer, delay);
}

static void handle_failure(struct arc_poller *poller, const char *failure) {
    log_once(&poller->failure_filter, LOG_ERR,
             "cannot poll ARC: %s; the mirrored shifts stay until they expire", failure);
    poller->poll_count++;
    poller->failure_count++;
    poller->report_is_valid = false;
    const struct backoff_policy policy = {
        .initial_delay = 2 * poller->period, .max_delay = 8 * poller->period, .jitter_percent = 10};
    schedule_poll(poller, backoff_advance(&poller->backoff, &policy, get_monotonic_time()));
}

static void handle_success(struct arc_poller *poller) {
    if (log_filter_reset(&poller->failure_filter))
        log_info("polling ARC works again");
    poller->poll_count++;
    poller->report.time = get_wall_time();
    poller->report_is_valid = true;
    poller->backoff = (struct backoff){};
    schedule_poll(poller, poller->period + get_random_below(poller->period / 10));
    callback_run(poller->poll_succeeded);
}

static int decode_error_reply(const struct transfer *transfer, struct error *error) {
    AUTO_JSON json_object *reply = json_parse_mapping(transfer->body.items, transfer->body.count);
    const char *message = string_or_default(document_get_string(reply, "Message"), "");
    message = string_or_default(document_get_string(reply, "message"), message);
    /* After its first line, a signature error quotes the request, including the session token. */
    size_t length = strcspn(message, "\n");
    return FAIL(error, "HTTP %ld %.*s", transfer->status, (int)MIN(length, ERROR_MESSAGE_LIMIT),
                message);
}

static void on_reply(void *context, CURLcode code, const char *failure) {
    struct arc_poller *poller = context;
    assert(poller->state == ARC_POLLER_REQUESTING);
    const struct transfer *transfer = &poller->transfer;
    struct error error;
    int result;
    if (failure) {
        result = FAIL(&error, "%s", curl_easy_strerror(code));
    } else if (transfer->status == 200) {
        result = arc_decode_reply(transfer->body.items, transfer->body.count,
                                  &poller->report.shifts, &error);
    } else {
        result = decode_error_reply(transfer, &error);
        if (transfer->status == 403)
            aws_credentials_invalidate(&poller->credentials);
    }
    if (result < 0)
        handle_failure(poller, error.message);
    else
        handle_success(poller);
}

static void on_credentials(void *context, const char *failure) {
    struct arc_poller *poller = context;
    assert(poller->state == ARC_POLLER_FETCHING_CREDENTIALS);
    if (failure) {
        handle_failure(poller, failure);
        return;
    }
    const struct arc_endpoint *endpoint = poller->endpoint;
    poller->state = ARC_POLLER_REQUESTING;
    aws_prepare_signed_transfer(&endpoint->server, &poller->transfer, endpoint->path, nullptr,
                                &poller->credentials.keys);
    transfer_start(&poller->http, &poller->transfer);
}

static void start_poll(void *context) {
    struct arc_poller *poller = context;
    assert(poller->state == ARC_POLLER_WAITING);
    poller->state = ARC_POLLER_FETCHING_CREDENTIALS;
    aws_credentials_fetch(&poller->credentials);
}

void arc_poller_open(struct arc_poller *poller, const struct arc_endpoint *endpoint, usec period,
                     struct callback poll_succeeded) {
    *poller = (struct arc_poller){
        .endpoint = endpoint,
        .period = period,
        .poll_succeeded = poll_succeeded,
        .state = ARC_POLLER_STOPPED,
        .credentials = {.ready = on_credentials,
                        .context = poller,
                        .http = &poller->http,
                        .region = {.partition = endpoint->partition,
                                   .name = endpoint->server.region}},
        .transfer = {.finished = on_reply, .context = poller},
    };
    http_open(&poller->http);
    timer_open(&poller->timer, start_poll, poller);
}

void arc_poller_start(struct arc_poller *poller) {
    assert(poller->state == ARC_POLLER_STOPPED);
    schedule_poll(poller, 0);
}

void arc_poller_stop(struct arc_poller *poller) {
    timer_stop(&poller->timer);
    aws_credentials_cancel(&poller->credentials);
    transfer_release(&poller->transfer);
    poller->report_is_valid = false;
    poller->state = ARC_POLLER_STOPPED;
}

void arc_poller_close(struct arc_poller *poller) {
    assert(poller->state == ARC_POLLER_STOPPED);
    aws_credentials_release(&poller->credentials);
    timer_close(&poller->timer);
    http_close(&poller->http);
    arc_shifts_release(&poller->report.shifts);
}
