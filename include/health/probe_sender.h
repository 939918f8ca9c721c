/* Sends the detector's probes, on reused sockets. */
#pragma once

#include "health/gateway.h"

/* What the `owner` of each of the detector's peers begins with. */
struct probe_target {
    struct address address; /* for the gateway, the any-address of its family */
    uint16_t port;          /* 0 for the gateway */
};

/* All zero while it is closed. */
struct probe_sender {
    struct gateway_prober gateways;
    VECTOR(struct probe_socket) sockets; /* by file descriptor */
    VECTOR(int) idle_fds[FAMILY_COUNT];
};

int probe_sender_open(struct probe_sender *sender, struct error *error);
/* All probes must have been ended. */
void probe_sender_close(struct probe_sender *sender);

/* These three are as in struct detector_hooks. */
int probe_sender_send(struct probe_sender *sender, const struct probe_target *target);
bool probe_sender_is_answered(struct probe_sender *sender, int handle);
void probe_sender_end_probe(struct probe_sender *sender, int handle);
