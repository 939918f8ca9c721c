#include "kube/api.h"

#include "decode/message.h"
#include "kube/connection.h"

constexpr int RETRY_LIMIT = 10;
constexpr usec MAINTENANCE_PERIOD = 5 * SECOND;
/* With MAINTENANCE_PERIOD and PING_TIMEOUT, a dead connection is closed within 40 s. */
constexpr usec IDLE_LIMIT = 20 * SECOND;
constexpr usec PING_TIMEOUT = 15 * SECOND;
/* The delay doubles with each pause in one reply, which limits the pings to a slow server. */
constexpr struct backoff_policy STALL_CHECK_POLICY = {.initial_delay = 50 * MILLISECOND,
                                                      .max_delay = 3200 * MILLISECOND};
constexpr long NO_DATA_TIMEOUT_SECONDS = 45;
constexpr usec CALL_TIMEOUT = 30 * SECOND;

void api_cancel(struct api_request *request) {
    assert(api_request_is_active(request) == (request->api != nullptr));
    if (request->api)
        DL_DELETE(request->api->requests, request);
    request->state = API_REQUEST_IDLE;
    request->api = nullptr;
    transfer_release(&request->transfer);
    timer_close(&request->timer);
    replace_string(&request->path, nullptr);
    replace_string(&request->body, nullptr);
}

static void finish_request(struct api_request *request, int status, const char *failure) {
    AUTO(bytes_release) byte_vector body = request->transfer.body;
    request->transfer.body = (byte_vector){};
    api_cancel(request);
    request->finished(request->context,
                      &(struct api_result){.status = status, .failure = failure, .body = &body});
}

static void format_status_error(const struct api *api, long status, const byte_vector *body,
                                struct error *error) {
    struct arena *arena = arena_reset();
    const ProtobufCBinaryData *raw = message_unwrap(arena, body->items, body->count);
    const K8s__Status *message =
        raw ? message_unpack(arena, &k8s__status__descriptor, raw->data, raw->len) : nullptr;
    AUTO_JSON json_object *json = message ? nullptr : json_parse_mapping(body->items, body->count);
    const char *text = message ? message->message : document_get_string(json, "message");
    if (status == 401)
        text = "the API server does not accept the kubeconfig's credentials; renew them";
    if (api->socket_path && text)
        error_set(error, "%s", text);
    else
        error_set(error, "%.600s (HTTP %ld)",
                  string_or_default(text, "the API server rejected the request"), status);
}

static void count_request(struct api *api, const char *method, long status) {
    FOR_EACH(counter, api->request_counters) {
        if (counter->status == status && strings_equal(counter->method, method)) {
            counter->count++;
            return;
        }
    }
    PUSH(api->request_counters,
         (struct request_counter){.method = method, .status = status, .count = 1});
}

static void format_transfer_error(const struct api *api, CURLcode code, const char *failure,
                                  struct error *error) {
    if (code == CURLE_WRITE_ERROR)
        error_set(error, "%s", failure);
    else if (api->socket_path)
        error_set(error,
                  "no agent answers on %s; start it, run this as root, or pass its --runtime-dir",
                  api->socket_path);
    else
        error_set(error, "%s: %s%s", api->credentials.config.server, failure,
                  code == CURLE_PEER_FAILED_VERIFICATION
                      ? "; check the kubeconfig's server and certificate-authority"
                      : "");
}

static bool should_retry(const struct api_request *request) {
    long status = request->transfer.status;
    /* The token file or the exec plugin may already have a newer token. */
    if (status == 401)
        return request->retry_count == 0;
    return (status == 429 || status >= 500) && request->transfer.retry_after &&
           !request->ignores_retry_after && request->retry_count < RETRY_LIMIT;
}

static void schedule_attempt(struct api_request *request, usec delay) {
    request->state = API_REQUEST_SCHEDULED;
    timer_start_after(&request->timer, delay);
}

/* The server wrote the Date header, truncated to a second, while the request was in flight. That
 * bounds `clock_offset`, which changes only as far as the bounds require. */
static void update_clock_offset(struct api *api, const struct api_request *request) {
    if (!request->transfer.date)
        return;
    usec minimum = request->transfer.date - get_wall_time();
    usec maximum = minimum + SECOND + get_monotonic_time() - request->sent_at;
    if (api->clock_offset < minimum)
        api->clock_offset = minimum;
    else if (api->clock_offset > maximum)
        api->clock_offset = maximum;
}

usec api_get_server_time(const struct api *api) {
    return get_wall_time() + api->clock_offset;
}

static void on_transfer_finished(void *context, CURLcode code, const char *failure) {
    struct api_request *request = context;
    assert(request->state == API_REQUEST_IN_FLIGHT);
    struct api *api = request->api;
    int status = (int)request->transfer.status;
    count_request(api, string_or_default(request->method, "GET"), status);
    struct error error;
    /* The server closes an unauthenticated connection, sometimes before the end of its reply. */
    if (failure && status != 401) {
        format_transfer_error(api, code, failure, &error);
        finish_request(request, 0, error.message);
        return;
    }
    api->last_receive_time = get_monotonic_time();
    update_clock_offset(api, request);
    if (status == 401)
        credentials_invalidate(&api->credentials, request->credentials_generation);
    if (should_retry(request)) {
        request->retry_count++;
        schedule_attempt(request, request->transfer.retry_after);
    } else if (api_succeeded(status)) {
        finish_request(request, status, nullptr);
    } else {
        format_status_error(api, status, &request->transfer.body, &error);
        finish_request(request, status, error.message);
    }
}

static void record_server_address(struct api *api, const struct transfer *transfer) {
    const char *text = nullptr;
    long port = 0;
    curl_easy_getinfo(transfer->handle, CURLINFO_PRIMARY_IP, &text);
    curl_easy_getinfo(transfer->handle, CURLINFO_PRIMARY_PORT, &port);
    struct address address;
    if (!text || port <= 0 || address_parse(text, &address) < 0)
        return;
    api->server_address = address;
    api->server_port = (uint16_t)port;
}

bool api_get_server_address(const struct api *api, struct address *address, uint16_t *port) {
    if (!api->server_port)
        return false;
    *address = api->server_address;
    *port = api->server_port;
    return true;
}

static void on_data_received(void *context) {
    struct api_request *request = context;
    record_server_address(request->api, &request->transfer);
    request->api->last_receive_time = get_monotonic_time();
    request->may_be_stalled = !request->is_watch && transfer_get_http_version(&request->transfer) ==
                                                        CURL_HTTP_VERSION_2_0;
    if (request->may_be_stalled)
        timer_start_after(&request->api->stall_timer, request->stall_check_delay);
}

static int on_bytes(void *context, const char *bytes, size_t size, struct error *error) {
    struct api_request *request = context;
    return request->receive(request->context, bytes, size, error);
}

static const char *get_content_type(const struct api_request *request) {
    if (!strings_equal(request->method, "PATCH"))
        return "application/json";
    return *request->body == '[' ? "application/json-patch+json" : "application/merge-patch+json";
}

static void send_request(struct api_request *request) {
    struct api *api = request->api;
    struct transfer *transfer = &request->transfer;
    AUTO_FREE char *url = format_string("%s%s", api->credentials.config.server, request->path);
    transfer->receive = request->receive ? on_bytes : nullptr;
    transfer->finished = on_transfer_finished;
    transfer->context = request;
    transfer->data_received = (struct callback){.function = on_data_received, .context = request};
    transfer_prepare(transfer, request->method, url, request->body, request->timeout);
    request->credentials_generation = api->credentials.generation;
    connection_configure(transfer, &api->credentials, request->path);
    curl_easy_setopt(transfer->handle, CURLOPT_UNIX_SOCKET_PATH, api->socket_path);
    transfer_add_header(transfer, "Accept: %s",
                        request->protobuf ? "application/vnd.kubernetes.protobuf"
                                          : "application/json");
    if (request->body)
        transfer_add_header(transfer, "Content-Type: %s", get_content_type(request));
    if (!request->timeout) {
        curl_easy_setopt(transfer->handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
        curl_easy_setopt(transfer->handle, CURLOPT_LOW_SPEED_TIME, NO_DATA_TIMEOUT_SECONDS);
    }
    transfer->waits_for_multiplexing = true;
    request->state = API_REQUEST_IN_FLIGHT;
    request->sent_at = get_monotonic_time();
    transfer_start(&api->http, transfer);
}

static void on_request_due(void *context) {
    struct api_request *request = context;
    assert(request->state == API_REQUEST_SCHEDULED);
    struct error error;
    int ready = credentials_prepare(&request->api->credentials, &error);
    if (ready < 0)
        finish_request(request, 0, error.message);
    else if (ready)
        send_request(request);
    else
        request->state = API_REQUEST_AWAITING_CREDENTIALS;
}

static struct api_request *find_awaiting_request(const struct api *api) {
    struct api_request *request = api->requests;
    while (request && request->state != API_REQUEST_AWAITING_CREDENTIALS)
        request = request->next;
    return request;
}

static void on_credentials(void *context, const char *failure) {
    /* A callback may start or cancel requests, so each iteration searches again. */
    while (true) {
        struct api_request *request = find_awaiting_request(context);
        if (!request)
            return;
        if (failure)
            finish_request(request, 0, failure);
        else
            send_request(request);
    }
}

static void advance_stall_backoff(struct api_request *request) {
    request->stall_check_delay =
        backoff_advance(&request->stall_backoff, &STALL_CHECK_POLICY, get_monotonic_time());
}

void api_start(struct api *api, struct api_request *request, const char *path, const char *body) {
    api_cancel(request);
    if (!api->requests)
        api->last_receive_time = get_monotonic_time();
    request->api = api;
    request->path = copy_string(path);
    request->body = body ? copy_string(body) : nullptr;
    request->retry_count = 0;
    request->may_be_stalled = false;
    request->stall_backoff = (struct backoff){};
    advance_stall_backoff(request);
    DL_APPEND(api->requests, request);
    timer_open(&request->timer, on_request_due, request);
    schedule_attempt(request, 0);
    timer_start_within(&api->maintenance_timer, MAINTENANCE_PERIOD);
}

/* libcurl does not wait for the answer to an HTTP/2 PING, so a small request replaces it. */
static void on_ping_finished(void *context, const struct api_result *result) {
    struct api *api = context;
    if (!result->status)
        http_reset(&api->http, "the connection has gone silent");
    api->last_receive_time = get_monotonic_time();
}

static void send_ping(struct api *api) {
    if (!api_request_is_active(&api->ping))
        api_start(api, &api->ping, "/version", nullptr);
}

/* If a reply's last frame overflows its buffer while another stream is being read, libcurl 7.88
 * sees the reply's end only when more bytes come over the connection. */
static void check_for_stalls(void *context) {
    struct api *api = context;
    bool needs_ping = false;
    for (struct api_request *request = api->requests; request; request = request->next) {
        if (!request->may_be_stalled)
            continue;
        needs_ping = true;
        advance_stall_backoff(request);
        request->may_be_stalled = false;
    }
    if (needs_ping)
        send_ping(api);
}

static void run_maintenance(void *context) {
    struct api *api = context;
    struct error ignored;
    credentials_reread(&api->credentials, &ignored);
    if (api->credentials.tls_changed) {
        api->credentials.tls_changed = false;
        http_reset(&api->http, "reconnecting with new certificates");
    }
    if (api->http.transfers && get_monotonic_time() - api->last_receive_time >= IDLE_LIMIT)
        send_ping(api);
    if (api->requests)
        timer_start_after(&api->maintenance_timer, MAINTENANCE_PERIOD);
}

static void init_client(struct api *api) {
    api->credentials.fetched = on_credentials;
    api->credentials.context = api;
    api->ping =
        (struct api_request){.timeout = PING_TIMEOUT, .finished = on_ping_finished, .context = api};
    http_open(&api->http);
    timer_open(&api->maintenance_timer, run_maintenance, api);
    timer_open(&api->stall_timer, check_for_stalls, api);
}

void api_open_agent(struct api *api, const char *runtime_directory) {
    *api = (struct api){.credentials.config.server = copy_string("http://localhost"),
                        .socket_path = format_string("%s/" CONTROL_SOCKET,
                                                     string_or_default(runtime_directory, "."))};
    init_client(api);
}

int api_open(struct api *api, const struct kubeconfig_request *request, struct error *error) {
    *api = (struct api){.credentials.interactive = request->uses_kubectl_defaults};
    int result = kubeconfig_load(request, &api->credentials.config, error);
    if (result < 0)
        return result;
    result = credentials_reread(&api->credentials, error);
    if (result < 0) {
        error_prefix(error, "the credentials for %s", api->credentials.config.server);
        credentials_release(&api->credentials);
        return result;
    }
    init_client(api);
    return 0;
}

void api_close(struct api *api) {
    api_cancel(&api->ping);
    assert(!api->requests);
    http_close(&api->http);
    timer_close(&api->maintenance_timer);
    timer_close(&api->stall_timer);
    RELEASE(api->request_counters);
    free(api->socket_path);
    credentials_release(&api->credentials);
}

void api_wait_finished(void *context, const struct api_result *result) {
    struct api_wait *wait = context;
    wait->done = true;
    wait->status = result->status;
    if (result->failure)
        error_set(wait->error, "%s", result->failure);
    else if (result->body->count)
        APPEND(wait->body, result->body->items, result->body->count);
}

int api_call(struct api *api, const char *method, const char *path, json_object *body,
             json_object **reply, struct error *error) {
    struct api_wait wait = {.error = error};
    struct api_request request = {.method = method,

                                  .timeout = CALL_TIMEOUT,
                                  .finished = api_wait_finished,
                                  .context = &wait};
    api_start(api, &request, path, body ? document_to_json(body) : nullptr);
    loop_run_until(&wait.done);
    if (reply && api_succeeded(wait.status)) {
        *reply = json_parse_mapping(wait.body.items, wait.body.count);
        if (!*reply) {
            wait.status = 0;
            error_set(error, "the API server's reply is not JSON");
        }
    }
    RELEASE(wait.body);
    return wait.status;
}
