/* A netlink dump that does not block the event loop, which handles one datagram per iteration. */
#pragma once

#include "netlink/netlink.h"

#include <pthread.h>

struct async_dump {
    mnl_cb_t visit;
    void (*progress)(void *context, bool finished, int result); /* after each datagram */
    void *context;
    /* Of the relay thread and the callbacks, but of no other work of the process. It is complete
     * when `progress` reports the end. */
    usec cpu_time;

    struct reader reader;
    pthread_t thread;
    /* Owned by the thread while it runs. */
    struct mnl_socket *socket;
    struct request request;
    int relay_fd, result;
    usec relay_cpu_time;
};

int async_dump_start(struct async_dump *dump, const struct nlmsghdr *request, struct error *error);
void async_dump_close(struct async_dump *dump);

static inline bool async_dump_is_running(const struct async_dump *dump) {
    return dump->reader.source;
}
