#include "health/routes.h"

#include "netlink/rtnetlink.h"

#include <unistd.h>

/* Deleting a nexthop object removes its IPv4 routes without a route notification. */
constexpr unsigned NOTIFICATION_GROUPS =
    RTMGRP_LINK | RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE | 1U << (RTNLGRP_NEXTHOP - 1);
/* One notification or an overrun is enough to report a change, so the buffer has the minimum size.
 * It holds fewer notifications than MAX_READ_COUNT. */
constexpr int NOTIFICATION_BUFFER_SIZE = 0;
constexpr int MAX_READ_COUNT = 32;
constexpr uint16_t DISCARD_PORT = 9;

int kernel_routes_open(struct kernel_routes *routes, struct error *error) {
    int result = rtnetlink_open(&routes->notifications, NOTIFICATION_GROUPS, error);
    if (result < 0)
        return result;
    netlink_set_buffer_size(routes->notifications, SO_RCVBUF, NOTIFICATION_BUFFER_SIZE);
    FOR_EACH_FAMILY(family)
        routes->lookup_fds[family] =
            socket(family_get_number(family), SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return 0;
}

void kernel_routes_close(struct kernel_routes *routes) {
    FOR_EACH_FAMILY(family)
        if (routes->notifications && routes->lookup_fds[family] >= 0)
            close(routes->lookup_fds[family]);
    netlink_close(&routes->notifications);
    *routes = (struct kernel_routes){};
}

/* connect() on a UDP socket is a route lookup that, unlike RTM_GETROUTE, takes no RTNL lock. */
bool kernel_routes_contain(const struct kernel_routes *routes, const struct address *address) {
    assert(routes->notifications);
    int fd = routes->lookup_fds[address_get_family(address)];
    if (fd < 0)
        return true;
    struct sockaddr_storage target;
    socklen_t size = address_to_socket(address, DISCARD_PORT, &target);
    int error_number = connect(fd, (struct sockaddr *)&target, size) < 0 ? errno : 0;
    /* Releases the local port, and the source address, which would affect the next lookup. */
    (void)connect(fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr));
    switch (error_number) {
    case ENETUNREACH:  /* no route */
    case EHOSTUNREACH: /* unreachable */
    case EINVAL:       /* blackhole */
    case EACCES:       /* prohibit */
        return false;
    default:
        return true;
    }
}

bool kernel_routes_take_change(struct kernel_routes *routes) {
    int read_count = 0;
    for (; read_count < MAX_READ_COUNT; read_count++) {
        char first_byte;
        ssize_t size = recv(mnl_socket_get_fd(routes->notifications), &first_byte, 1, 0);
        if (size < 0 && errno != ENOBUFS)
            break;
    }
    return read_count > 0;
}
