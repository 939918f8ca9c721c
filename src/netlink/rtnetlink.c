#include "netlink/rtnetlink.h"

int rtnetlink_open(struct mnl_socket **socket, unsigned groups, struct error *error) {
    struct mnl_socket *opened = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (!opened || mnl_socket_bind(opened, groups, MNL_SOCKET_AUTOPID) < 0) {
        int error_number = errno;
        netlink_close(&opened);
        error_set(error, "cannot open an rtnetlink socket: %s", strerror(error_number));
        return -error_number;
    }
    *socket = opened;
    return 0;
}
