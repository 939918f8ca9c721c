/* One GET request to a node's agent. */
#pragma once

#include "base/http.h"
#include "cluster/objects.h"
#include "controller/node_reports.h"

static inline bool node_can_be_polled(const struct node *node) {
    return node && node->is_listed && node->info.addresses.count;
}

struct agent_query {
    uint16_t port;
    const char *path;
    usec timeout;
};

/* `transfer` must have its `finished` and `context`. */
void agent_request_send(struct http_client *http, struct transfer *transfer,
                        const struct node *node, struct agent_query query);
/* The same for /shifts. */
void agent_request_start(struct http_client *http, struct transfer *transfer,
                         const struct node *node, uint16_t port);
/* Stores the result of the finished `transfer` in `report`, in place of the previous one. */
void agent_report_update(struct agent_report *report, const struct transfer *transfer,
                         CURLcode code);
/* Frees what agent_report_update() has stored. */
void agent_report_clear(struct agent_report *report);
