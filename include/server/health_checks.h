/* One listener for each healthCheckNodePort and address. */
#pragma once

#include "agent/agent.h"
#include "server/http_server.h"

struct health_checks {
    const struct agent *agent;
    struct http_server
        http; /* separate, so that these ports cannot use up the clients of /healthz */
    struct health_check *checks;
    struct timer timer;
};

void health_checks_open(struct health_checks *checks, const struct agent *agent);
/* Call after each sync. */
void health_checks_update(struct health_checks *checks, const struct cluster_changes *changes);
void health_checks_close(struct health_checks *checks);
