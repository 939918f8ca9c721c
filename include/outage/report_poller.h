/* Sends GET /outages to agents, and records their replies in the observations. */
#pragma once

#include "base/http.h"
#include "outage/poll_schedule.h"

/* It must not move while it is open. */
struct report_poller {
    struct observations *observations;
    uint16_t port;
    struct poll_schedule schedule;
    struct http_client http;
    struct report_request *requests; /* in flight */
    size_t request_count;
};

void report_poller_open(struct report_poller *poller, struct observations *observations,
                        uint16_t port);
void report_poller_send_due(struct report_poller *poller, usec now);
void report_poller_close(struct report_poller *poller);
