/* The data of the health monitor. */
#pragma once

#include "health/health_event.h"
#include "health/route_check.h"
#include "health/scanner.h"

struct health_monitor_hooks {
    backend_node_finder *find_backend_node;
    void (*handle_event)(void *context, const struct health_event *event);
    /* Asks for a Node to be read again. */
    void (*refresh_node)(void *context, const char *name);
    /* Returns false if it is unknown. */
    bool (*get_api_server_address)(void *context, struct address *address, uint16_t *port);
    void *context;
};

struct health_monitor {
    const struct cluster *cluster;
    struct health *health;
    uint16_t probe_port;
    struct health_monitor_hooks hooks;

    struct detector detector;
    struct monitored_nodes nodes;
    struct destinations destinations;
    struct endpoint_probes endpoint_probes;
    struct scanner scanner;
    struct route_check route_check;
    struct probe_sender probe_sender;
    struct probe_target gateways[FAMILY_COUNT], api_server;
    struct peer *api_server_peer; /* NULL if it is unknown or on this host */
    struct timer timer;
    usec update_time; /* of the counts below and of `health`; 0 if an update is due */

    /* The other nodes that host endpoints. */
    size_t reachable_count, unreachable_count;
    string_vector unmonitored;
    size_t logged_unmonitored_count;
    usec log_due;
    uint64_t event_counts[HEALTH_EVENT_KIND_COUNT];
    bool has_reported_zone_reset; /* of a node of the shifted zone, since its last event */
    char *suppression_evidence;   /* NULL while the detector's `suppression` is SUPPRESSION_NONE */
};
