/* libcurl's multi interface on the event loop. */
#pragma once

#include "base/log.h"
#include "base/loop.h"

#include <curl/curl.h>

struct http_client {
    CURLM *multi;
    struct timer timer;
    struct transfer *transfers;
};

struct transfer {
    /* Gets the body of a 2xx reply as it arrives; without it, `body` collects that too. A negative
     * result ends the transfer. It must not start or stop transfers. */
    int (*receive)(void *context, const char *bytes, size_t size, struct error *error);
    /* `failure` is NULL if a complete reply arrived, whatever its status. The transfer has stopped,
     * and its `status` and `body` last until it is prepared again or released. */
    void (*finished)(void *context, CURLcode code, const char *failure);
    void *context;
    struct callback data_received; /* optional; called for each part of the body */
    size_t body_limit;             /* of `body`, for every status; 0 for 64 MiB */
    /* Set before the start, to wait for an HTTP/2 connection instead of opening another. */
    bool waits_for_multiplexing;

    CURL *handle;
    struct curl_slist *headers, *connect_to;
    long status;
    usec retry_after; /* from the Retry-After header, or 0 */
    usec date;        /* from the Date header, or 0 */
    byte_vector body;

    struct http_client *client;
    struct transfer *prev, *next;
    struct error error;
};

void http_open(struct http_client *client);
/* Fails every transfer with `reason`, and discards all connections and resolved names. */
void http_reset(struct http_client *client, const char *reason);
/* Its transfers must have stopped. */
void http_close(struct http_client *client);

/* Makes a handle for further options. A `timeout` of 0 sets none. */
void transfer_prepare(struct transfer *transfer, const char *method, const char *url,
                      const char *body, usec timeout);
PRINTF_LIKE(2) void transfer_add_header(struct transfer *transfer, const char *format, ...);
void transfer_start(struct http_client *client, struct transfer *transfer);
/* A CURL_HTTP_VERSION_ value, which is 0 until a reply begins. */
long transfer_get_http_version(const struct transfer *transfer);
/* Stops it without calling back. */
/* The HTTP status as soon as the headers have arrived, and otherwise 0. */
int transfer_get_status(const struct transfer *transfer);
void transfer_release(struct transfer *transfer);

/* Percent-encodes all but letters, digits and "-._~". */
char *url_escape(const char *text);
/* Returns a copy, or NULL if `url` lacks that part. */
char *url_get_part(CURLU *url, CURLUPart part, unsigned flags);
/* For AUTO(). */
void url_release(CURLU **url);

static inline bool http_status_is_success(long status) {
    return status / 100 == 2;
}
