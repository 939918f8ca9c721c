/* The netlink socket for routes, links and neighbours. */
#pragma once

#include "netlink/netlink.h"

#include <linux/rtnetlink.h>

/* Opens a non-blocking socket that receives `groups`, a mask of RTMGRP_*. The kernel queues the
 * reply to a request before the send returns. netlink_close() closes it. */
int rtnetlink_open(struct mnl_socket **socket, unsigned groups, struct error *error);
