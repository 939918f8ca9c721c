/* The result of one sampled connect, or of the first datagram of a UDP flow. */
#pragma once

#include "netlink/conntrack.h"

/* A connect is reported once, except that CONNECT_UNANSWERED may be followed by CONNECT_ANSWERED or
 * CONNECT_REFUSED if a late answer arrives, or one to the retransmitted SYN. */
enum connect_outcome {
    CONNECT_ANSWERED, /* reported within about 300 ms of the answer */
    CONNECT_REFUSED,  /* reported immediately, after the answers for the same frontend until then */
    CONNECT_UNANSWERED, /* TCP and SCTP after 250 ms, UDP after 750 ms */
};

/* A connect began at most this long after its `start_time`. */
constexpr usec CONNECT_TIME_TOLERANCE = 100 * MILLISECOND;

struct connect_result {
    const struct flow *flow;
    enum connect_outcome outcome;
    usec start_time; /* monotonic; in the order of the connects */
    bool is_late;    /* the outcome is CONNECT_UNANSWERED, or follows that */
};

/* The final result of a sampled, translated TCP connect. Each has at most one. */
struct weighted_connect {
    struct frontend frontend;
    struct address backend;
    uint32_t weight; /* it was sampled as one of this many */
    bool has_failed; /* it was refused, or is unanswered after the first SYN retransmission */
};
