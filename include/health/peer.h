/* What the detector has observed of each monitored node (a peer) and of each zone. */
#pragma once

#include "base/memory.h"
#include "health/decay.h"
#include "health/hold_down.h"

/* More consecutive lost probes than this indicate an outage or a firewall, not packet loss. */
constexpr int LOSS_STREAK_LIMIT = 8;
/* ZONE_UNREACHABLE requires this many marked peers, and this many marked or inspected ones, unless
 * the zone has fewer with endpoints. */
constexpr unsigned UNREACHABLE_MARKED_COUNT = 2;
constexpr unsigned UNREACHABLE_INSPECTED_COUNT = 8;

enum peer_state {
    /* It answers no probes, so a failed probe is no evidence. An answered probe makes it
     * PEER_REACHABLE. */
    PEER_UNMONITORED,
    /* Becomes PEER_UNREACHABLE when probes fail and another sign agrees, and PEER_UNMONITORED when
     * probes fail while traffic is answered. */
    PEER_REACHABLE,
    /* Left when its hold-down expires, or for a half-open retry. */
    PEER_UNREACHABLE,
};

enum evidence_kind {
    EVIDENCE_UNANSWERED_CONNECT,  /* once for each connect; `time` is when it began */
    EVIDENCE_UNACKNOWLEDGED_DATA, /* from each inspection that finds a stalled connection */
    EVIDENCE_MISSING_ROUTE,       /* repeated every second while a route that existed is missing */
    /* Its Node is unready or deleted, or it lost its last ready endpoint. Valid until an answer. */
    EVIDENCE_UNREADY,
    EVIDENCE_KIND_COUNT
};

struct inspection_result {
    usec start_time;
    bool has_connections; /* established ones, which a reset would end */
    bool has_unanswered_endpoint_probe;
};

/* Failures since the peer's last answer. The times are valid while `count` is not 0. */
struct failure_streak {
    unsigned count;
    usec first_time, last_time;
};

/* Totals of control probes. They wrap around, so only differences are meaningful. */
struct control_counts {
    uint32_t answered, lost;
};

/* See loss_test.h. All zero until a probe times out. */
struct loss_test {
    struct failure_streak timeouts;        /* the times are send times */
    struct failure_streak serial_timeouts; /* those that do not overlap each other */
    unsigned lost_count;                   /* those that also reached MAX_PROBE_RTT */
    /* The totals at the first timeout. */
    struct control_counts zone_baseline, cluster_baseline, reference_baseline;
    usec confirm_time; /* when packet loss was ruled out, or 0 */
};

struct peer {
    /* The caller keeps these three current. */
    void *owner;
    bool has_endpoints; /* otherwise it serves as a control, unless it is in use */
    bool is_in_use;     /* it has established connections from this host */

    bool is_reset_due; /* it is PEER_UNREACHABLE, and its connections are to be reset */
    enum peer_state state;
    struct peer_zone *zone;

    usec last_probe_time;
    usec last_answer_time;                /* the maximum of the next two */
    usec last_probe_answer_time;          /* send time of the newest answered probe */
    usec last_traffic_answer_time;        /* the newest time given to detector_record_answer() */
    usec last_evidence_time;              /* the maximum over `evidence`, or 0 without any */
    struct failure_streak timeouts;       /* of probes; the times are send times */
    struct failure_streak probe_requests; /* since the last probe */
    struct loss_counter loss;

    usec round_trip_time; /* a smoothed upper bound, in whole ticks */
    /* Unlike `timeouts`, this streak ends only when a probe is answered. */
    struct failure_streak lost_probes;
    usec outage_end_time; /* when the last streak longer than LOSS_STREAK_LIMIT ended */
    unsigned consecutive_answered_probes;
    /* Lost background and control probes. They count as packet loss only at the next answer,
     * because without one they indicate an outage. */
    unsigned pending_background_losses, pending_control_losses;

    struct failure_streak evidence[EVIDENCE_KIND_COUNT];
    struct loss_test loss_test;
    struct inspection_result inspection; /* the last one */
    usec inspection_end_time;
    struct hold_down hold_down;
};

typedef VECTOR(struct peer *) peer_vector;

enum zone_state { ZONE_HEALTHY, ZONE_DEGRADED, ZONE_UNREACHABLE };

struct peer_zone {
    char *name; /* empty for the nodes without a zone, which are never shifted as a group */
    peer_vector peers;
    enum zone_state state;
    struct hold_down hold_down;

    usec last_answer_time;      /* the maximum over its peers */
    usec last_mark_time;        /* when one of its peers last became PEER_UNREACHABLE */
    unsigned mark_count;        /* since last_answer_time */
    usec significant_loss_time; /* since when its loss has exceeded that of the others, or 0 */
    usec last_response_time;    /* the last tick that found a probe answered */
    /* The peers that answered in that tick, which alone may use them. */
    peer_vector responders;              /* by probes other than controls */
    peer_vector control_responders;      /* by controls */
    unsigned background_timeout_count;   /* since last_answer_time */
    struct loss_counter loss;            /* of background probes */
    struct loss_counter short_term_loss; /* of background and control probes */
    struct control_counts controls;
    decaying_count connection_failures;

    bool needs_controls; /* one of its peers is in a loss test */
    size_t probe_index;  /* round-robin index into `peers` */
    double probe_tokens; /* token bucket for background probes */
};

void failure_streak_add(struct failure_streak *streak, usec time);
/* Whether `peer` is PEER_REACHABLE, but there is evidence that it is unreachable. */
bool peer_is_suspect(const struct peer *peer);
/* Records an answer to a probe or connection that was sent at `send_time`. */
void peer_record_answer(struct peer *peer, usec send_time);
/* Forgets the evidence, the timeouts and the loss test of `peer`. */
void peer_clear_failures(struct peer *peer);
/* Whether `peer` is PEER_UNREACHABLE and has answered since it was marked. */
bool peer_is_recovering(const struct peer *peer);
/* Whether the last inspection of `peer` began after its last answer and after `time`. */
bool peer_is_inspected_since(const struct peer *peer, usec time);
/* Whether `zone` is unhealthy, or there is evidence that it is. */
bool peer_zone_is_suspect(const struct peer_zone *zone);
/* Whether a peer of `zone` has been marked unreachable, and none has answered since it failed. */
bool peer_zone_is_silent(const struct peer_zone *zone);
/* As in log messages, metric labels and JSON. */
const char *zone_state_to_string(enum zone_state state);
