/* A netfilter netlink socket that receives one multicast group. No function blocks. */
#pragma once

#include "netlink/netlink.h"

struct subscription_options {
    int group;       /* NFNLGRP_* */
    int buffer_size; /* of the socket's receive buffer, in bytes */
    /* For readers that only sample. A full buffer then drops notifications without a report. */
    bool ignores_overruns;
};

/* All zero while it is closed. */
struct subscription {
    struct mnl_socket *socket;
    int group;
    bool is_subscribed;
};

struct drain_result {
    unsigned read_count; /* datagrams and overrun reports; `max_reads` if more may be queued */
    bool has_overrun;    /* the kernel dropped notifications because the buffer was full */
};

typedef void notification_handler(void *context, const struct nlmsghdr *notification);

/* Opens the socket without subscribing. */
int subscription_open(struct subscription *subscription, struct subscription_options options,
                      struct error *error);
void subscription_close(struct subscription *subscription);
int subscription_get_fd(const struct subscription *subscription);

void subscription_subscribe(struct subscription *subscription);
/* Queued notifications stay readable. The kernel builds none for a group without subscribers. */
void subscription_unsubscribe(struct subscription *subscription);

/* Passes queued notifications to `handle`, until the queue is empty or after `max_reads` reads. */
struct drain_result subscription_drain(struct subscription *subscription, unsigned max_reads,
                                       notification_handler *handle, void *context);
/* Drops all queued notifications and any overrun report. Call it only while unsubscribed. */
void subscription_discard(struct subscription *subscription);
