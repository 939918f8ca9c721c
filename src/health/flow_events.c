#include "health/flow_events.h"

#include "health/event_filters.h"
#include "netlink/conntrack_sysctls.h"

#include <fcntl.h>

constexpr int CREATION_BUFFER_SIZE = 512 << 10;
constexpr int DELETION_BUFFER_SIZE = 64 << 10;
constexpr unsigned MAX_CREATIONS_PER_READ = 1000;
/* Between two calls of flow_events_update_limits(). Further deletions wait, or are dropped. */
constexpr unsigned MAX_DELETION_COUNT = 64;
constexpr usec MIN_UPDATE_INTERVAL = 50 * MILLISECOND;
constexpr usec EXEMPTION_DURATION = 200 * MILLISECOND;
constexpr usec EXEMPTION_COOLDOWN = 3 * SECOND;

static int open_subscription(struct subscription *subscription, int group, int buffer_size,
                             struct error *error) {
    struct subscription_options options = {
        .group = group, .buffer_size = buffer_size, .ignores_overruns = true};
    return subscription_open(subscription, options, error);
}

int flow_events_open(struct flow_events *events, struct error *error) {
    if (!conntrack_has_events())
        return FAIL(
            error,
            "the kernel reports no conntrack events; set net.netfilter.nf_conntrack_events to 1");
    if (open_subscription(&events->creations, NFNLGRP_CONNTRACK_NEW, CREATION_BUFFER_SIZE, error) <
        0)
        return -EINVAL;
    subscription_subscribe(&events->creations);
    events->update_time = get_monotonic_time();
    return 0;
}

int flow_events_watch_deletions(struct flow_events *events, struct callback readable,
                                struct error *error) {
    if (open_subscription(&events->deletions, NFNLGRP_CONNTRACK_DESTROY, DELETION_BUFFER_SIZE,
                          error) < 0)
        return -EINVAL;
    int fd = subscription_get_fd(&events->deletions);
    int result = event_filter_attach_unanswered(fd);
    if (result < 0)
        return FAIL(error, "cannot filter conntrack events: %s", strerror(-result));
    int reader_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (reader_fd < 0)
        return FAIL(error, "cannot duplicate a file descriptor: %s", strerror(errno));
    reader_open(&events->deletion_reader, reader_fd, readable.function, readable.context);
    subscription_subscribe(&events->deletions);
    return 0;
}

void flow_events_close(struct flow_events *events) {
    reader_close(&events->deletion_reader);
    subscription_close(&events->deletions);
    subscription_close(&events->creations);
    RELEASE(events->keys);
}

struct creation_context {
    struct flow_events *events;
    creation_handler *handle;
    void *context;
};

static void on_creation(void *context, const struct nlmsghdr *event) {
    const struct creation_context *creation = context;
    struct flow flow;
    if (!conntrack_parse(event, &flow))
        return;
    PUSH(creation->events->keys, flow_get_sample_key(&flow));
    creation->handle(creation->context, event, &flow);
}

void flow_events_read_creations(struct flow_events *events, creation_handler *handle,
                                void *context) {
    struct creation_context creation = {.events = events, .handle = handle, .context = context};
    subscription_drain(&events->creations, MAX_CREATIONS_PER_READ, on_creation, &creation);
}

static void on_deletion(void *context, const struct nlmsghdr *event) {
    flow_vector *flows = context;
    struct flow flow;
    if (conntrack_parse(event, &flow))
        PUSH(*flows, flow);
}

flow_vector flow_events_read_deletions(struct flow_events *events) {
    flow_vector flows = {};
    events->deletion_count +=
        subscription_drain(&events->deletions, MAX_DELETION_COUNT, on_deletion, &flows).read_count;
    if (events->deletion_count >= MAX_DELETION_COUNT)
        reader_pause(&events->deletion_reader);
    return flows;
}

/* After a failure the previous filter stays, and the socket's buffer still bounds the rate. */
static void attach_limits(struct flow_events *events, const struct sample_limits *limits) {
    if (memcmp(limits, &events->limits, sizeof(*limits)) != 0 &&
        event_filter_attach_sampling(subscription_get_fd(&events->creations), limits) == 0)
        events->limits = *limits;
}

void flow_events_update_limits(struct flow_events *events, usec now) {
    if (now - events->update_time < MIN_UPDATE_INTERVAL)
        return;
    struct sample_limits limits =
        sample_limits_compute(&events->limits, &events->keys, now - events->update_time);
    if (now < events->exemption_end_time)
        sample_limits_exempt_key(&limits, events->exempt_key);
    attach_limits(events, &limits);
    events->keys.count = 0;
    events->deletion_count = 0;
    events->update_time = now;
}

void flow_events_exempt_key(struct flow_events *events, sample_key key, usec now) {
    if (now < events->exemption_end_time + EXEMPTION_COOLDOWN ||
        sample_limits_get_shift(&events->limits, key) == 0)
        return;
    events->exempt_key = key;
    events->exemption_end_time = now + EXEMPTION_DURATION;
    struct sample_limits limits = events->limits;
    sample_limits_exempt_key(&limits, key);
    attach_limits(events, &limits);
}
