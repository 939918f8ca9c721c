/* Polls one resource of AWS Application Recovery Controller. */
#pragma once

#include "aws/credentials.h"
#include "base/backoff.h"
#include "controller/arc_endpoint.h"
#include "controller/model.h"

enum arc_poller_state {
    ARC_POLLER_STOPPED,
    ARC_POLLER_WAITING, /* for the next poll */
    ARC_POLLER_FETCHING_CREDENTIALS,
    ARC_POLLER_REQUESTING,
};

struct arc_poller {
    const struct arc_endpoint *endpoint;
    usec period;
    struct callback poll_succeeded;

    enum arc_poller_state state;
    struct arc_report report;
    uint64_t poll_count;    /* finished polls */
    uint64_t failure_count; /* those that failed, also for a lack of credentials */
    bool report_is_valid;   /* the last poll since the start succeeded */
    struct http_client http;
    struct aws_credentials credentials;
    struct transfer transfer;
    struct timer timer;
    struct backoff backoff;
    struct log_filter failure_filter;
};

/* Leaves the poller stopped. */
void arc_poller_open(struct arc_poller *poller, const struct arc_endpoint *endpoint, usec period,
                     struct callback poll_succeeded);
void arc_poller_start(struct arc_poller *poller);
/* Cancels the current poll and invalidates the report. */
void arc_poller_stop(struct arc_poller *poller);
void arc_poller_close(struct arc_poller *poller);
