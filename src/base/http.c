#include "base/http.h"

#include "version.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>

constexpr size_t DEFAULT_BODY_LIMIT = 64 << 20;
constexpr long CONNECT_SECONDS = 10;

char *url_escape(const char *text) {
    char *escaped = check_allocation(curl_easy_escape(nullptr, text, 0));
    char *copy = copy_string(escaped);
    curl_free(escaped);
    return copy;
}

char *url_get_part(CURLU *url, CURLUPart part, unsigned flags) {
    char *value = nullptr;
    curl_url_get(url, part, &value, flags);
    char *copy = value ? copy_string(value) : nullptr;
    curl_free(value);
    return copy;
}

void url_release(CURLU **url) {
    curl_url_cleanup(*url);
}

static void detach_transfer(struct transfer *transfer) {
    if (transfer->client) {
        curl_multi_remove_handle(transfer->client->multi, transfer->handle);
        DL_DELETE(transfer->client->transfers, transfer);
    }
    curl_easy_cleanup(transfer->handle);
    curl_slist_free_all(transfer->headers);
    curl_slist_free_all(transfer->connect_to);
    transfer->client = nullptr;
    transfer->handle = nullptr;
    transfer->headers = transfer->connect_to = nullptr;
}

void transfer_release(struct transfer *transfer) {
    detach_transfer(transfer);
    RELEASE(transfer->body);
}

/* Removes " after 3 ms" and " after 5001 milliseconds" from libcurl's message, so that log_once()
 * recognises a repeated failure. */
static void remove_elapsed_time(char *message) {
    char *start = strstr(message, " after ");
    int length = 0;
    if (start)
        (void)sscanf(start, " after %*[0-9] m%*[a-z]%n", &length);
    if (length > 0)
        memmove(start, start + length, strlen(start + length) + 1);
}

static usec parse_date_header(CURL *handle) {
    struct curl_header *header;
    if (curl_easy_header(handle, "Date", 0, CURLH_HEADER, -1, &header) != CURLHE_OK)
        return 0;
    time_t seconds = curl_getdate(header->value, nullptr);
    return seconds > 0 && seconds <= UINT32_MAX ? seconds * SECOND : 0;
}

int transfer_get_status(const struct transfer *transfer) {
    long status = 0;
    if (transfer->handle)
        curl_easy_getinfo(transfer->handle, CURLINFO_RESPONSE_CODE, &status);
    return (int)status;
}

static void finish_transfer(struct transfer *transfer, CURLcode code) {
    curl_off_t seconds = 0;
    curl_easy_getinfo(transfer->handle, CURLINFO_RESPONSE_CODE, &transfer->status);
    curl_easy_getinfo(transfer->handle, CURLINFO_RETRY_AFTER, &seconds);
    transfer->retry_after = seconds > 0 && seconds < 3600 ? seconds * SECOND : 0;
    transfer->date = parse_date_header(transfer->handle);
    detach_transfer(transfer);
    struct error failure;
    error_set(&failure, "%s", string_or_default(transfer->error.message, curl_easy_strerror(code)));
    remove_elapsed_time(failure.message);
    transfer->finished(transfer->context, code, code ? failure.message : nullptr);
}

long transfer_get_http_version(const struct transfer *transfer) {
    long version = 0;
    curl_easy_getinfo(transfer->handle, CURLINFO_HTTP_VERSION, &version);
    return version;
}

static bool may_support_multiplexing(const struct http_client *client) {
    for (const struct transfer *other = client->transfers; other; other = other->next) {
        long version = transfer_get_http_version(other);
        if (version == CURL_HTTP_VERSION_1_0 || version == CURL_HTTP_VERSION_1_1)
            return false;
    }
    return true;
}

static void attach_transfer(struct http_client *client, struct transfer *transfer) {
    transfer->waits_for_multiplexing =
        transfer->waits_for_multiplexing && may_support_multiplexing(client);
    curl_easy_setopt(transfer->handle, CURLOPT_PIPEWAIT, (long)transfer->waits_for_multiplexing);
    if (curl_multi_add_handle(client->multi, transfer->handle))
        out_of_memory();
}

/* When the server uses HTTP/1, libcurl 8.14 leaves transfers waiting until another
 * one ends, which a watch does not for minutes. */
static void cancel_multiplexing_waits(struct http_client *client) {
    for (struct transfer *transfer = client->transfers; transfer; transfer = transfer->next) {
        if (!transfer->waits_for_multiplexing)
            continue;
        long sent = 0;
        curl_easy_getinfo(transfer->handle, CURLINFO_REQUEST_SIZE, &sent);
        if (sent) {
            transfer->waits_for_multiplexing = false;
        } else if (!may_support_multiplexing(client)) {
            curl_multi_remove_handle(client->multi, transfer->handle);
            attach_transfer(client, transfer);
        }
    }
}

static void process_socket_events(struct http_client *client, curl_socket_t fd, int events) {
    int count;
    curl_multi_socket_action(client->multi, fd, events, &count);
    while (true) {
        const CURLMsg *message = curl_multi_info_read(client->multi, &count);
        if (!message)
            break;
        struct transfer *transfer;
        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
        finish_transfer(transfer, message->data.result);
    }
    cancel_multiplexing_waits(client);
}

static int on_socket_ready(sd_event_source *source, int fd, uint32_t events, void *client) {
    int curl_events = 0;
    if (events & (EPOLLIN | EPOLLHUP))
        curl_events |= CURL_CSELECT_IN;
    if (events & EPOLLOUT)
        curl_events |= CURL_CSELECT_OUT;
    if (events & EPOLLERR)
        curl_events |= CURL_CSELECT_ERR;
    process_socket_events(client, fd, curl_events);
    return 0;
}

static int watch_socket(CURL *handle, curl_socket_t fd, int action, void *context,
                        void *socket_context) {
    struct http_client *client = context;
    sd_event_source *source = socket_context;
    uint32_t events =
        (action & CURL_POLL_IN ? EPOLLIN : 0) | (action & CURL_POLL_OUT ? EPOLLOUT : 0);
    if (action == CURL_POLL_REMOVE) {
        sd_event_source_disable_unref(source);
    } else if (source) {
        loop_check(sd_event_source_set_io_events(source, events));
    } else {
        loop_check(
            sd_event_add_io(loop_get_default(), &source, fd, events, on_socket_ready, client));
        curl_multi_assign(client->multi, fd, source);
    }
    return 0;
}

static void on_timeout(void *client) {
    process_socket_events(client, CURL_SOCKET_TIMEOUT, 0);
}

static int set_timeout(CURLM *multi, long milliseconds, void *context) {
    struct http_client *client = context;
    timer_start_at(&client->timer,
                   milliseconds < 0 ? NEVER : get_monotonic_time() + milliseconds * MILLISECOND);
    return 0;
}

void http_open(struct http_client *client) {
    *client = (struct http_client){.multi = check_allocation(curl_multi_init())};
    timer_open(&client->timer, on_timeout, client);
    curl_multi_setopt(client->multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
    curl_multi_setopt(client->multi, CURLMOPT_SOCKETDATA, client);
    curl_multi_setopt(client->multi, CURLMOPT_TIMERFUNCTION, set_timeout);
    curl_multi_setopt(client->multi, CURLMOPT_TIMERDATA, client);
}

void http_close(struct http_client *client) {
    assert(!client->transfers);
    curl_multi_cleanup(client->multi);
    client->multi = nullptr;
    timer_close(&client->timer);
}

void http_reset(struct http_client *client, const char *reason) {
    VECTOR(struct transfer *) failed = {};
    while (client->transfers) {
        PUSH(failed, client->transfers);
        detach_transfer(client->transfers);
    }
    http_close(client);
    http_open(client);
    FOR_EACH(transfer, failed)
        (*transfer)->finished((*transfer)->context, CURLE_RECV_ERROR, reason);
    RELEASE(failed);
}

static size_t on_body(char *bytes, size_t item_size, size_t size, void *context) {
    struct transfer *transfer = context;
    curl_easy_getinfo(transfer->handle, CURLINFO_RESPONSE_CODE, &transfer->status);
    callback_run(transfer->data_received);
    int result = 0;
    struct error error;
    size_t limit = transfer->body_limit ? transfer->body_limit : DEFAULT_BODY_LIMIT;
    if (transfer->receive && http_status_is_success(transfer->status))
        result = transfer->receive(transfer->context, bytes, size, &error);
    else if (transfer->body.count + size > limit)
        result =
            FAIL(&error, "the reply is larger than the limit of %g MiB", (double)limit / (1 << 20));
    else
        APPEND(transfer->body, bytes, size);
    if (result == 0)
        return size;
    /* libcurl would overwrite the message with its own. */
    curl_easy_setopt(transfer->handle, CURLOPT_ERRORBUFFER, nullptr);
    transfer->error = error;
    return 0;
}

/* Keep-alive finds a dead peer in 40 s, also on a connection that carries one idle transfer. */
static int configure_socket(void *context, curl_socket_t fd, curlsocktype purpose) {
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &(int){3}, sizeof(int));
    return CURL_SOCKOPT_OK;
}

void transfer_prepare(struct transfer *transfer, const char *method, const char *url,
                      const char *body, usec timeout) {
    transfer_release(transfer);
    CURL *handle = check_allocation(curl_easy_init());
    transfer->handle = handle;
    transfer->status = 0;
    transfer->error.message[0] = '\0';
    curl_easy_setopt(handle, CURLOPT_URL, url);
    curl_easy_setopt(handle, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(handle, CURLOPT_CUSTOMREQUEST, method);
    if (body)
        curl_easy_setopt(handle, CURLOPT_COPYPOSTFIELDS, body);
    curl_easy_setopt(handle, CURLOPT_USERAGENT, "zoneproxy/" VERSION);
    curl_easy_setopt(handle, CURLOPT_PRIVATE, transfer);
    curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, transfer->error.message);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(handle, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
    curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
    curl_easy_setopt(handle, CURLOPT_TIMEOUT_MS, (long)(timeout / MILLISECOND));
    curl_easy_setopt(handle, CURLOPT_DNS_CACHE_TIMEOUT, 0L);
    curl_easy_setopt(handle, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(handle, CURLOPT_TCP_KEEPIDLE, 25L);
    curl_easy_setopt(handle, CURLOPT_TCP_KEEPINTVL, 5L);
    curl_easy_setopt(handle, CURLOPT_SOCKOPTFUNCTION, configure_socket);
}

void transfer_add_header(struct transfer *transfer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    AUTO_FREE char *header = vformat_string(format, arguments);
    va_end(arguments);
    transfer->headers = check_allocation(curl_slist_append(transfer->headers, header));
}

void transfer_start(struct http_client *client, struct transfer *transfer) {
    assert(transfer->handle && !transfer->client);
    curl_easy_setopt(transfer->handle, CURLOPT_HTTPHEADER, transfer->headers);
    attach_transfer(client, transfer);
    transfer->client = client;
    DL_APPEND(client->transfers, transfer);
}
