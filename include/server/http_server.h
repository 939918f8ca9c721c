/* Any number of listening ports in front of one libmicrohttpd instance. */
#pragma once

#include "base/address.h"
#include "base/log.h"
#include "base/loop.h"

struct http_request {
    const char *method, *path;
    const char *argument; /* the value of `?of=` */
    const char *limit;    /* the value of `?limit=` */
    const byte_vector *body;
    struct address local_address;
    uint16_t local_port;
};

struct http_reply {
    unsigned status;
    const char *content_type;
    byte_vector body;
    const char *header; /* the name of an optional header with a numeric value */
    uint32_t header_value;
};

struct http_server {
    /* The reply is a 404 unless the handler changes it. */
    void (*handle)(void *context, const struct http_request *request, struct http_reply *reply);
    void *context;
    size_t body_limit; /* the rest of a longer body is discarded */

    struct MHD_Daemon *daemon; /* started by the first connection */
    struct reader events;
    struct timer timer;
    struct client *clients; /* the oldest first */
    size_t client_count;
};

struct listener {
    struct http_server *server;
    struct reader reader;
};

void http_server_close(struct http_server *server);

/* The address `::` also accepts IPv4 connections unless `is_ipv6_only`. */
int listener_open(struct listener *listener, struct http_server *server,
                  const struct address *address, uint16_t port, bool is_ipv6_only,
                  struct error *error);
/* Listens on a Unix socket with mode 0600. */
int listener_open_unix(struct listener *listener, struct http_server *server, const char *path,
                       struct error *error);
void listener_close(struct listener *listener);

static inline bool listener_is_open(const struct listener *listener) {
    return listener->reader.source;
}
