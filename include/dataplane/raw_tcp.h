/* Sends single TCP segments from a raw socket, which needs CAP_NET_RAW. */
#pragma once

#include "netlink/conntrack_edit.h"

/* Returns a descriptor that never blocks and receives nothing, or a negative errno. */
int raw_tcp_open(enum family family, struct error *error);
/* Sends a segment with `flags` (TH_SYN, TH_ACK), no data, and random sequence numbers. Errors count
 * as packet loss. */
void raw_tcp_send(int fd, const struct tcp_tuple *tuple, uint8_t flags);
/* The address that this host would send to `destination` from. Returns 0 or a negative errno. */
int raw_tcp_select_source(const struct socket_address *destination, struct address *source);
