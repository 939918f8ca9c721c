#include "netlink/subscription.h"

/* The upper bound of the kernel's NLMSG_GOODSIZE, which notifications are allocated with. */
constexpr size_t MAX_NOTIFICATION_SIZE = 8192;

static void set_option(const struct subscription *subscription, int option, int value) {
    assert(subscription->socket);
    mnl_socket_setsockopt(subscription->socket, option, &value, sizeof(value));
}

int subscription_open(struct subscription *subscription, struct subscription_options options,
                      struct error *error) {
    *subscription = (struct subscription){.group = options.group};
    int result = netlink_open(&subscription->socket, error);
    if (result < 0)
        return result;
    netlink_set_buffer_size(subscription->socket, SO_RCVBUF, options.buffer_size);
    if (options.ignores_overruns)
        set_option(subscription, NETLINK_NO_ENOBUFS, 1);
    return 0;
}

void subscription_close(struct subscription *subscription) {
    netlink_close(&subscription->socket);
    *subscription = (struct subscription){};
}

int subscription_get_fd(const struct subscription *subscription) {
    return mnl_socket_get_fd(subscription->socket);
}

void subscription_subscribe(struct subscription *subscription) {
    set_option(subscription, NETLINK_ADD_MEMBERSHIP, subscription->group);
    subscription->is_subscribed = true;
}

void subscription_unsubscribe(struct subscription *subscription) {
    set_option(subscription, NETLINK_DROP_MEMBERSHIP, subscription->group);
    subscription->is_subscribed = false;
}

struct drain_result subscription_drain(struct subscription *subscription, unsigned max_reads,
                                       notification_handler *handle, void *context) {
    alignas(struct nlmsghdr) char datagram[MAX_NOTIFICATION_SIZE];
    int fd = subscription_get_fd(subscription);
    struct drain_result result = {};
    for (; result.read_count < max_reads; result.read_count++) {
        int remaining = (int)recv(fd, datagram, sizeof(datagram), MSG_DONTWAIT);
        if (remaining < 0) {
            if (errno != ENOBUFS)
                break;
            result.has_overrun = true;
            continue;
        }
        for (const struct nlmsghdr *message = (void *)datagram; mnl_nlmsg_ok(message, remaining);
             message = mnl_nlmsg_next(message, &remaining))
            handle(context, message);
    }
    return result;
}

void subscription_discard(struct subscription *subscription) {
    /* Otherwise another program could keep this loop from ending. */
    assert(!subscription->is_subscribed);
    ssize_t size;
    do {
        char first_byte;
        size = recv(subscription_get_fd(subscription), &first_byte, 1, MSG_DONTWAIT);
    } while (size >= 0 || errno == ENOBUFS);
}
