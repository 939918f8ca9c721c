/* Probes the default gateway with ARP or neighbour discovery, because cloud gateways answer no TCP.
 * An answer shows that this node's own link is up. The kernel sends the request, which needs
 * CAP_NET_ADMIN, and keeps forwarding through the gateway meanwhile. */
#pragma once

#include "base/address.h"
#include "base/clock.h"
#include "base/log.h"

constexpr int MAX_GATEWAY_PROBES = 32;

struct gateway {
    struct address address;
    uint32_t interface_index;
};

struct gateway_probe {
    struct gateway gateway;
    usec sent_at; /* 0 in an unused slot */
};

/* All zero while it is closed. */
struct gateway_prober {
    struct mnl_socket *socket;
    uint8_t lookup_count;
    struct gateway_probe probes[MAX_GATEWAY_PROBES];
};

int gateway_prober_open(struct gateway_prober *prober, struct error *error);
void gateway_prober_close(struct gateway_prober *prober);

/* Looks up the next hop of the default route of `family`. Successive calls return different next
 * hops of a multipath route. Returns a negative errno if there is none. */
int gateway_find(struct gateway_prober *prober, enum family family, struct gateway *gateway);

/* Returns a handle for gateway_probe_close(), or a negative errno: that of gateway_find(),
 * -EOPNOTSUPP if the kernel does not resolve the gateway (a static entry, or a link without ARP),
 * or -EBUSY if MAX_GATEWAY_PROBES are open. While a request is unanswered, the kernel repeats it
 * once a second, and further probes share it. */
int gateway_probe_send(struct gateway_prober *prober, enum family family);
/* Whether the gateway was confirmed reachable since the probe was sent, to within 20 ms. */
bool gateway_probe_is_answered(const struct gateway_prober *prober, int handle);
void gateway_probe_close(struct gateway_prober *prober, int handle);
