/* Polls each node's agent, on its health port, for the shifts that it has applied. */
#pragma once

#include "base/http.h"
#include "controller/model.h"

struct agent_poller {
    const struct cluster *cluster;
    uint16_t port;
    struct callback report_changed;

    struct http_client http;
    struct agent_report *reports;  /* a hash table by node name */
    string_vector expected_shifts; /* identities; the poller is idle while there are none */
    string_vector counted_shifts;  /* those that are not partial */
    bool has_drain;                /* one of them resets connections */
    bool has_pool_drain;           /* one of `expected_shifts` belongs to a NodePoolDrain */
    bool has_other_proxy;          /* on some node, as of the last agent_poller_set_expected() */
    usec marks_counted_time;       /* from then on, replies include the latest marks */
    size_t request_count;          /* in flight */
    struct timer timer;
};

void agent_poller_open(struct agent_poller *poller, const struct cluster *cluster, uint16_t port,
                       struct callback report_changed);
/* Called for each scan. Agents that have not confirmed all of `shifts`, or whose connections drain,
 * are polled more often than the others. During a pool drain, all are. */
void agent_poller_set_expected(struct agent_poller *poller, const shift_set *shifts);
/* Call while marks are being written. Each agent is then polled until it has counted again. */
void agent_poller_expire_counts(struct agent_poller *poller);
void agent_poller_close(struct agent_poller *poller);
