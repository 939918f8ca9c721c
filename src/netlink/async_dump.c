/* The kernel fills each datagram inside the reader's system call, which scans the whole conntrack
 * table if few entries match. A thread therefore makes those calls, and forwards the datagrams
 * through a socket pair. */
#include "netlink/async_dump.h"

#include <unistd.h>

constexpr size_t STACK_SIZE = 256 << 10;

/* Returns 1 if more datagrams follow, otherwise 0 or a negative errno. */
static int relay_datagram(const struct async_dump *dump) {
    struct datagram datagram;
    ssize_t size = mnl_socket_recvfrom(dump->socket, &datagram, sizeof(datagram));
    if (size < 0)
        return -errno;
    if (send(dump->relay_fd, &datagram, (size_t)size, MSG_NOSIGNAL) < 0)
        return -errno;
    return netlink_visit_messages(&datagram, (size_t)size, nullptr, nullptr, &(bool){false});
}

static void *run_relay_thread(void *context) {
    struct async_dump *dump = context;
    const struct nlmsghdr *request = (const void *)dump->request.bytes;
    int result = mnl_socket_sendto(dump->socket, request, request->nlmsg_len) < 0 ? -errno : 1;
    while (result > 0)
        result = relay_datagram(dump);
    dump->result = result;
    dump->relay_cpu_time = get_thread_cpu_time();
    shutdown(dump->relay_fd, SHUT_WR);
    return nullptr;
}

static void join_thread(struct async_dump *dump) {
    shutdown(dump->relay_fd, SHUT_WR); /* fails the thread's next send */
    pthread_join(dump->thread, nullptr);
    reader_close(&dump->reader);
    close(dump->relay_fd);
    /* After a failure, replies may remain in the socket. Otherwise it is reused, because close()
     * blocks for milliseconds until the kernel has cleaned up after the last commit. */
    if (dump->result && dump->result != -ENOENT)
        netlink_close(&dump->socket);
}

static void on_datagram(void *context) {
    struct async_dump *dump = context;
    usec start_cpu_time = get_thread_cpu_time();
    struct datagram datagram;
    ssize_t size = recv(reader_get_fd(&dump->reader), &datagram, sizeof(datagram), 0);
    if (size > 0) {
        netlink_visit_messages(&datagram, (size_t)size, dump->visit, dump->context, &(bool){false});
        dump->progress(dump->context, false, 0);
        dump->cpu_time += get_thread_cpu_time() - start_cpu_time;
    } else {
        join_thread(dump);
        dump->cpu_time += dump->relay_cpu_time;
        dump->progress(dump->context, true, dump->result);
    }
}

int async_dump_start(struct async_dump *dump, const struct nlmsghdr *request, struct error *error) {
    int fds[2];
    dump->cpu_time = 0;
    if (!dump->socket && netlink_open(&dump->socket, error) < 0)
        return -EINVAL;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds) < 0)
        return FAIL(error, "cannot create a socket pair: %s", strerror(errno));
    memcpy(&dump->request, request, request->nlmsg_len);
    dump->relay_fd = fds[1];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    int error_number = pthread_create(&dump->thread, &attributes, run_relay_thread, dump);
    pthread_attr_destroy(&attributes);
    if (error_number) {
        close(fds[0]);
        close(fds[1]);
        return FAIL(error, "cannot start a thread: %s", strerror(error_number));
    }
    reader_open(&dump->reader, fds[0], on_datagram, dump);
    return 0;
}

void async_dump_close(struct async_dump *dump) {
    if (async_dump_is_running(dump))
        join_thread(dump);
    netlink_close(&dump->socket);
}
