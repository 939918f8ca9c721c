/* The ports that kubelets, balancers and Prometheus query. */
#pragma once

#include "server/control.h"
#include "server/findings_report.h"
#include "server/health_checks.h"
#include "server/metrics.h"

struct fixed_port {
    struct http_server http;
    struct listener listener;
    struct listen_address address;
    struct log_filter bind_failure;
};

struct server {
    struct agent *agent;
    struct fixed_port health, metrics;
    struct health_checks checks;
    struct control control;
    struct timer retry_timer;
    struct probe_counts healthz_counts, livez_counts;
    struct findings_cache findings_cache;
};

/* `server` needs closing after a failure too. */
int server_open(struct server *server, struct agent *agent, struct error *error);
void server_close(struct server *server);
