/* Detects changes to our tables by other programs, from nftables notifications. */
#pragma once

#include "dataplane/sets.h"
#include "netlink/subscription.h"

struct drift_watch {
    /* Requests a full rewrite. `reason` is for the log. */
    void (*on_drift)(void *context, const char *reason);
    void *context;
    /* Optional. Gets each notification of another program's commit, or NULL if some were lost. */
    void (*handle_notification)(void *context, const struct nlmsghdr *notification);
    void *notification_context;

    struct mnl_socket *commit_socket; /* borrowed; notifications of its commits are ignored */
    struct subscription subscription;
    sd_event_source *source;
    struct timer read_timer, resync_timer;
    usec last_resync_time;
    uint32_t baseline_generation; /* the ruleset's generation before the last unsubscribed commit */
};

int drift_open(struct drift_watch *watch, struct mnl_socket *commit_socket, struct error *error);
void drift_close(struct drift_watch *watch);
/* With a subscriber, the kernel builds a notification for each of our elements, which takes longer
 * than the commit itself. Call these two before and after a large commit. */
void drift_stop_listening(struct drift_watch *watch);
void drift_resume(struct drift_watch *watch, bool rewrote_everything);
/* Call for each commit after the first between those two, or it counts as another program's. */
void drift_expect_another_commit(struct drift_watch *watch);
