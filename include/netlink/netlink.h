/* Netfilter's netlink socket: requests, and reading their replies. */
#pragma once

#include "base/address.h"
#include "base/log.h"
#include "base/loop.h"

#include <netinet/in.h> /* before the kernel's headers, which then yield to it */

#include <libmnl/libmnl.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>

/* Sufficient for any request, and for any of our messages that has no set elements. */
constexpr int MESSAGE_BUFFER_SIZE = 4096;

struct request {
    alignas(struct nlmsghdr) char bytes[MESSAGE_BUFFER_SIZE];
};

/* The kernel sizes dump datagrams by the largest read on the socket, up to this size. */
struct datagram {
    alignas(struct nlmsghdr) char bytes[32768];
};

int netlink_open(struct mnl_socket **socket, struct error *error);
void netlink_close(struct mnl_socket **socket);
/* `option` is SO_SNDBUF or SO_RCVBUF. `size` may exceed the sysctl limit if the process has
 * CAP_NET_ADMIN in the initial user namespace. */
void netlink_set_buffer_size(struct mnl_socket *socket, int option, int size);
struct nlmsghdr *netlink_put_header(void *buffer, uint8_t subsystem, uint16_t type, uint8_t family,
                                    uint16_t flags);
void netlink_put_address(struct nlmsghdr *message, uint16_t type, const struct address *address);
/* Returns 1 if more datagrams follow, otherwise 0 or a negative errno. Unlike mnl_cb_run(), it
 * reads an interrupted dump to its end, which keeps the socket usable, and it returns the error in
 * NLMSG_DONE. */
int netlink_visit_messages(const struct datagram *datagram, size_t size, mnl_cb_t visit,
                           void *context, bool *interrupted);
/* Sends a dump request, or one with NLM_F_ACK, and passes every reply to `visit`. */
int netlink_query(struct mnl_socket *socket, const struct nlmsghdr *request, mnl_cb_t visit,
                  void *context);
/* The ruleset generation, which every commit by any program increments. */
int netlink_get_generation(struct mnl_socket *socket, uint32_t *generation);
/* Reads the replies to the last send. Returns the first error, with its sequence number in
 * `sequence`, and the number of errors in `count`. */
int netlink_collect_errors(struct mnl_socket *socket, uint32_t *sequence, size_t *count);
/* A top-level attribute of a netfilter message, or NULL. */
const struct nlattr *netlink_get_attribute(const struct nlmsghdr *message, uint16_t type);
const struct nlattr *netlink_get_nested(const struct nlattr *nest, uint16_t type);
/* The empty string if the attribute is missing. */
const char *netlink_get_string(const struct nlmsghdr *message, uint16_t type);
