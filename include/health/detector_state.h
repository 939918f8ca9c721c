/* The data that the stages of detector_run_tick() operate on. */
#pragma once

#include "health/peer.h"

constexpr usec DETECTOR_TICK = 100 * MILLISECOND;
/* The maximum number of probes per second, independent of the node count. */
constexpr int PROBE_BUDGET = 2000;
/* A later answer may be to a retransmitted SYN, so the probe counts as lost. */
constexpr usec MAX_PROBE_RTT = 950 * MILLISECOND;
/* No node is marked unreachable and no zone is shifted while `local_loss_ratio` exceeds this. */
constexpr double MAX_LOCAL_LOSS_RATIO = 0.15;

struct probe_settings {
    usec period, timeout;
    int64_t failure_threshold, success_threshold;
    usec hold_down;   /* the base period, see hold_down.h */
    usec reset_delay; /* from PEER_UNREACHABLE to `is_reset_due`; 0 is never */
};

enum probe_kind {
    PROBE_BACKGROUND, /* the peer was chosen round-robin, so it is an unbiased sample of its zone */
    PROBE_CONTROL,    /* the peer has just answered, so a timeout is packet loss */
    PROBE_TARGETED,   /* the peer was chosen because of its state */
};

enum probe_state {
    PROBE_PENDING,
    PROBE_TIMED_OUT, /* older than the timeout; an answer is still accepted until MAX_PROBE_RTT */
    /* A closed PROBE_CONTROL. It is counted at its timeout, like an unanswered one, because answers
     * would otherwise be overrepresented. */
    PROBE_ANSWERED,
};

struct probe {
    struct peer *peer;
    int handle;
    usec send_time, timeout;
    enum probe_kind kind;
    enum probe_state state;
};

/* The guard that holds back a node or zone with evidence against it. */
enum suppression {
    SUPPRESSION_NONE,
    SUPPRESSION_NO_CONNECTIVITY, /* no other node answers, so this host may be disconnected */
    SUPPRESSION_LOCAL_LOSS,      /* this host's link loses packets */
    SUPPRESSION_PAUSED,          /* this process was paused or starved of CPU */
    SUPPRESSION_ZONE_LOSS,       /* packet loss in the node's zone may explain its lost probes */
    SUPPRESSION_SEVERAL_ZONES,   /* no zone is shifted, because more than one is unhealthy */
    SUPPRESSION_OWN_ZONE,        /* no zone is shifted, because this host's zone is not healthy */
    SUPPRESSION_COUNT
};

/* This many marks on the evidence of clients confirm a correlated outage. */
constexpr int OUTAGE_PEER_COUNT = 3;

/* Peers by category, recounted in each tick. */
struct peer_counts {
    unsigned total;
    unsigned silent;        /* without a recent answer */
    unsigned newly_failing; /* whose probes began to fail recently */
};

struct detector_hooks {
    /* Returns a handle, or a negative number after a local error. */
    int (*send)(void *context, struct peer *peer);
    bool (*is_answered)(void *context, int handle);
    void (*close)(void *context, int handle);
    /* `peer` has entered or left PEER_UNREACHABLE. */
    void (*peer_changed)(void *context, struct peer *peer, const char *evidence);
    /* `is_reset_due` of `peer` has become true. */
    void (*reset_due)(void *context, struct peer *peer, const char *evidence);
    /* The detector's `suppression` has changed. */
    void (*suppression_changed)(void *context, const char *evidence);
    /* `zone` has become, or has ceased to be, the detector's shifted zone. */
    void (*zone_changed)(void *context, const struct peer_zone *zone, const char *evidence);
    void *context;
};

struct detector {
    /* The caller sets these three and zeroes the rest. */
    struct probe_settings settings;
    struct detector_hooks hooks;
    unsigned short random_state[3]; /* erand48() state */

    /* The caller keeps this current. If true, it calls detector_request_probe() within about a
     * second of a stall, so that the peers in use need few probes. */
    bool are_connections_polled;

    VECTOR(struct peer_zone *) zones;
    struct peer_zone *own_zone, *shifted_zone;
    enum zone_state shifted_zone_state; /* the state that the shifted zone was last reported in */

    struct peer_zone references; /* not in `zones` */
    struct peer_counts peer_counts;

    enum suppression suppression;
    usec suppression_time; /* when that guard last held something back */

    VECTOR(struct probe) probes;             /* in flight */
    usec now;                                /* of the current or last tick */
    usec last_response_time;                 /* the maximum over `zones` */
    struct control_counts controls;          /* the sum over `zones` */
    struct loss_counter recent_control_loss; /* over about half a second, references included */
    usec pause_end_time, pause_duration;
    /* The lowest short-term loss ratio of any zone, which this host's link may be causing. */
    double local_loss_ratio;
    usec last_local_fault_time; /* when this host was last lossy, disconnected or paused */

    /* When peers were last marked on the evidence of clients, newest first. */
    usec client_mark_times[OUTAGE_PEER_COUNT];
    usec sweep_start_time;

    double probe_tokens, used_tokens, request_tokens, retry_tokens; /* token buckets */
    uint64_t probes_sent, probes_lost;
};
