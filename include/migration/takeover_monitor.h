/* Removes kube-proxy's rules whenever they are present and no kube-proxy runs. */
#pragma once

#include "base/backoff.h"
#include "base/loop.h"

enum takeover_state {
    TAKEOVER_COMPLETE, /* kube-proxy has neither a process nor rules */
    TAKEOVER_BLOCKED,  /* kube-proxy is running, so its rules stay */
    TAKEOVER_REMOVING, /* no kube-proxy is running, and its rules may remain */
};

struct takeover_monitor {
    struct mnl_socket *socket;
    struct timer timer;
    struct backoff backoff;
    usec last_scan_time; /* monotonic */
    enum takeover_state state;
    int kube_proxy_pid; /* 0 unless the state is TAKEOVER_BLOCKED */
    uint64_t failure_count;
};

/* Our own rules must be installed already. */
void takeover_monitor_start(struct takeover_monitor *monitor, struct mnl_socket *socket);
void takeover_monitor_stop(struct takeover_monitor *monitor);
