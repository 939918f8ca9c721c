/* The Unix socket behind status, top, explain, events and --local. */
#pragma once

#include "agent/agent.h"
#include "server/connection_rates.h"
#include "server/headless_lookup.h"
#include "server/http_server.h"

struct control {
    struct agent *agent;
    struct http_server http;
    struct listener listener;
    struct timer timer;
    struct connection_rates rates;
    struct headless_lookup headless_lookup;
};

void control_open(struct control *control, struct agent *agent);
void control_handle_request(void *context, const struct http_request *request,
                            struct http_reply *reply);
void control_close(struct control *control);
