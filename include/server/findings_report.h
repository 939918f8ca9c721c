/* The reply to FINDINGS_PATH, from which the controller makes `status --cluster` possible. */
#pragma once

#include "agent/status.h"
#include "server/http_server.h"

/* Building a reply visits every Service, and any client on the network may request one. */
constexpr usec FINDINGS_CACHE_DURATION = 250 * MILLISECOND;

/* All zero is valid. */
struct findings_cache {
    char *body;
    usec expiry_time; /* monotonic */
};

void findings_report_handle_request(struct findings_cache *cache, const struct agent_status *agent,
                                    usec now, struct http_reply *reply);
void findings_cache_release(struct findings_cache *cache);
