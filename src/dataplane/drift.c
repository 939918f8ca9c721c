#include "dataplane/drift.h"

#include "dataplane/inventory.h"

/* Notifications queue up between reads, which limits the wake-ups that other programs cause. */
constexpr usec READ_INTERVAL = 100 * MILLISECOND;
constexpr int RECEIVE_BUFFER_SIZE = 16 << 20;
constexpr int MAX_READS_PER_ITERATION = 2000;
/* Lost notifications cause a full rewrite, at most once in this interval. */
constexpr usec MIN_RESYNC_INTERVAL = 5 * MINUTE;
constexpr usec RESYNC_DELAY = 500 * MILLISECOND;

struct notification_scan {
    const struct drift_watch *watch;
    bool has_drift;
};

static void on_resync_due(void *context) {
    struct drift_watch *watch = context;
    watch->last_resync_time = get_monotonic_time();
    watch->on_drift(watch->context, "nftables notifications were lost");
}

static void check_table_exists(struct drift_watch *watch) {
    if (!inventory_has_table(watch->commit_socket, IPV4, TABLE_NAME))
        watch->on_drift(watch->context, "another program has deleted the table");
}

static void forward_notification(const struct drift_watch *watch, const struct nlmsghdr *message) {
    if (watch->handle_notification)
        watch->handle_notification(watch->notification_context, message);
}

static void handle_lost_notifications(struct drift_watch *watch) {
    forward_notification(watch, nullptr);
    usec delay = watch->last_resync_time
                     ? watch->last_resync_time + MIN_RESYNC_INTERVAL - get_monotonic_time()
                     : 0;
    timer_start_within(&watch->resync_timer, delay > RESYNC_DELAY ? delay : RESYNC_DELAY);
    check_table_exists(watch);
}

/* The packet path adds and expires affinity entries, so changes to them are not drift. */
static bool is_change_to_own_table(const struct nlmsghdr *message) {
    const struct nfgenmsg *generic = mnl_nlmsg_get_payload(message);
    uint16_t type = NFNL_MSG_TYPE(message->nlmsg_type);
    bool is_element_change = type == NFT_MSG_NEWSETELEM || type == NFT_MSG_DELSETELEM;
    return type != NFT_MSG_NEWGEN &&
           (generic->nfgen_family == NFPROTO_IPV4 || generic->nfgen_family == NFPROTO_IPV6) &&
           strings_equal(netlink_get_string(message, NFTA_TABLE_NAME), TABLE_NAME) &&
           !(is_element_change && strings_equal(netlink_get_string(message, NFTA_SET_ELEM_LIST_SET),
                                                set_schemas[SET_AFFINITY_ENTRIES].name));
}

static void scan_notification(void *context, const struct nlmsghdr *message) {
    struct notification_scan *scan = context;
    if (message->nlmsg_pid == mnl_socket_get_portid(scan->watch->commit_socket))
        return;
    if (is_change_to_own_table(message))
        scan->has_drift = true;
    forward_notification(scan->watch, message);
}

static int on_notifications(sd_event_source *source, int fd, uint32_t events, void *context) {
    struct drift_watch *watch = context;
    struct notification_scan scan = {.watch = watch};
    struct drain_result result =
        subscription_drain(&watch->subscription, MAX_READS_PER_ITERATION, scan_notification, &scan);
    if (scan.has_drift)
        watch->on_drift(watch->context, "another program has changed our tables");
    else if (result.has_overrun)
        handle_lost_notifications(watch);
    timer_start_after(&watch->read_timer,
                      result.read_count == MAX_READS_PER_ITERATION ? 0 : READ_INTERVAL);
    return 0;
}

static void enable_reading(void *context) {
    struct drift_watch *watch = context;
    loop_check(sd_event_source_set_enabled(watch->source, SD_EVENT_ONESHOT));
}

void drift_stop_listening(struct drift_watch *watch) {
    if (!watch->subscription.is_subscribed)
        return;
    netlink_get_generation(watch->commit_socket, &watch->baseline_generation);
    subscription_unsubscribe(&watch->subscription);
}

void drift_expect_another_commit(struct drift_watch *watch) {
    watch->baseline_generation++;
}

void drift_resume(struct drift_watch *watch, bool rewrote_everything) {
    if (watch->subscription.is_subscribed)
        return;
    /* The queued notifications describe changes that the rewrite has overwritten. */
    if (rewrote_everything)
        subscription_discard(&watch->subscription);
    subscription_subscribe(&watch->subscription);
    uint32_t generation = 0;
    netlink_get_generation(watch->commit_socket, &generation);
    if (rewrote_everything) {
        timer_stop(&watch->resync_timer);
        check_table_exists(watch);
    } else if (generation - watch->baseline_generation > 1) {
        handle_lost_notifications(watch);
    }
}

int drift_open(struct drift_watch *watch, struct mnl_socket *commit_socket, struct error *error) {
    watch->commit_socket = commit_socket;
    struct subscription_options options = {.group = NFNLGRP_NFTABLES,
                                           .buffer_size = RECEIVE_BUFFER_SIZE};
    int result = subscription_open(&watch->subscription, options, error);
    if (result < 0)
        return result;
    int fd = subscription_get_fd(&watch->subscription);

    timer_open(&watch->read_timer, enable_reading, watch);
    timer_open(&watch->resync_timer, on_resync_due, watch);
    loop_check(
        sd_event_add_io(loop_get_default(), &watch->source, fd, EPOLLIN, on_notifications, watch));
    enable_reading(watch);
    return 0;
}

void drift_close(struct drift_watch *watch) {
    watch->source = sd_event_source_disable_unref(watch->source);
    timer_close(&watch->read_timer);
    timer_close(&watch->resync_timer);
    subscription_close(&watch->subscription);
}
