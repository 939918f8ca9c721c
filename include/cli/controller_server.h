/* The controller's health and metrics ports. */
#pragma once

#include "controller/controller.h"
#include "server/http_server.h"

struct controller_port {
    struct address address;
    uint16_t number; /* 0 disables the port */

    struct http_server http;
    struct listener listener;
    struct log_filter bind_failure;
};

/* The caller sets the address and number of both ports, and zeroes the rest. It must not move
 * while it is open. */
struct controller_server {
    struct controller_port health, metrics;
    struct timer retry_timer;
};

/* A port that cannot be bound is logged once and retried. */
void controller_server_open(struct controller_server *server, struct controller *controller);
void controller_server_close(struct controller_server *server);
