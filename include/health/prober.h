/* A probe is one TCP SYN to another host or to a Pod. The kernel there answers it, whatever runs
 * there: with a SYN-ACK, a reset, or the ICMP error of a firewall's reject rule. */
#pragma once

#include "base/address.h"

/* Returns a descriptor to close, or a negative errno. The handshake is never completed, however
 * late the descriptor is closed, so no program sees a connection. A listening target retransmits
 * its SYN-ACK after 1 s, which a reset answers once the descriptor is closed. */
int probe_send(const struct address *address, uint16_t port);
/* For periodic probes, which would inflate the target's retransmission counters: close() resets the
 * half-open connection. The handshake completes if that takes over 200 ms after the answer. */
int probe_send_periodic(const struct address *address, uint16_t port);
/* Rejections by a router or by this host's own firewall are not answers. Reading an ICMP error
 * consumes it, so the result is only valid up to the first `true`. */
bool probe_is_answered(int fd);

/* Like a periodic probe, for a process without CAP_NET_ADMIN, which recent kernels require for a
 * filter on a TCP socket. A reset from this host's own firewall then counts as an answer. */
int probe_send_unfiltered(const struct address *address, uint16_t port);
bool probe_is_answered_unfiltered(int fd);

/* A socket can send another probe of its family, which costs half as much as a new one. This ends
 * an answered probe as close() would, and sets the `drop_count` for the next one. */
int probe_disconnect(int fd, uint32_t *drop_count);
void probe_resend(int fd, const struct address *address, uint16_t port);
bool probe_is_answered_since(int fd, uint32_t drop_count);
