/* Resets the established TCP connections of one family, in batches between other events. */
#pragma once

#include "dataplane/reset_report.h"
#include "dataplane/stale_flows.h"

constexpr size_t RESET_ATTEMPT_COUNT = 4;

struct resetter {
    struct mnl_socket *socket;
    int raw_fd; /* negative if resets are not available */
    struct timer timer;
    /* The connections that wait for each attempt, in the order in which they are due. */
    struct pending_reset *queues[RESET_ATTEMPT_COUNT];
    size_t pending_count;
    struct reset_report report;
    bool is_report_requested;
    struct log_filter error_filter;
};

void resetter_init(struct resetter *resetter, struct mnl_socket *socket);
/* Opens the raw socket. */
int resetter_enable(struct resetter *resetter, enum family family, struct error *error);
/* Connections whose reset has not begun keep their conntrack entries. */
void resetter_release(struct resetter *resetter);
/* Returns false, and does nothing, if too many connections are pending. */
bool resetter_add(struct resetter *resetter, const struct flow *flow, struct reset_order order);
bool resetter_has_capacity(const struct resetter *resetter);
/* Makes the first attempt before it returns, so no later segment of either peer reaches the other.
 * Requires resetter_has_capacity(). */
void resetter_reset_now(struct resetter *resetter, const struct flow *flow,
                        struct reset_order order);
/* Writes to the event log once every added connection has had its first attempt. */
void resetter_request_report(struct resetter *resetter);

static inline bool resetter_is_enabled(const struct resetter *resetter) {
    return resetter->raw_fd >= 0;
}
