/* Decides which ready endpoints are ejected because their connects fail. It is a state machine
 * without I/O, on the caller's monotonic clock. Only endpoints with failures have a state:
 *
 *     (none) -> SUSPECT -> EJECTED <-> HALF_OPEN
 *
 * An answer from the endpoint leads back to (none) from every state, and so does the loss of its
 * readiness. */
#pragma once

#include "health/ejection_evidence.h"

constexpr usec EJECTOR_TICK = 100 * MILLISECOND;
constexpr unsigned EJECTION_THRESHOLD = 5;
constexpr usec BASE_EJECTION_PERIOD = 10 * SECOND;
constexpr usec MAX_EJECTION_PERIOD = 5 * MINUTE;
/* Zone-aware routing may give the siblings of a failing endpoint no connect that they could answer.
 * So its port is routed evenly until this long after the last streak of EJECTION_THRESHOLD. */
constexpr usec EVEN_ROUTING_PERIOD = 10 * SECOND;
constexpr size_t MAX_TRACKED_ENDPOINTS = 1024;

enum ejection_state {
    EJECTION_SUSPECT,
    EJECTION_EJECTED,
    EJECTION_HALF_OPEN, /* it is in use, and one failure ejects it again */
};

enum ejection_event_kind {
    EJECTION_EVENT_EJECTED,
    EJECTION_EVENT_HALF_OPEN,
    EJECTION_EVENT_RECOVERED, /* it has answered */
    EJECTION_EVENT_CANCELLED, /* the ejection has ended for another reason */
    EJECTION_EVENT_KIND_COUNT
};

/* Exists while it has a tracked endpoint. */
struct tracked_port {
    uint64_t hash;
    struct port_identity identity; /* its strings are interned */
    uint32_t endpoint_count, ejected_count;
    UT_hash_handle hh;
};

struct tracked_endpoint {
    struct tracked_port *port;
    struct frontend backend;
    enum ejection_state state;
    usec state_time;             /* when it entered `state` */
    usec cooldown_end;           /* it is not ejected before this time */
    usec even_routing_end;       /* 0 unless it suspends zone-aware routing */
    usec period;                 /* of the current or last ejection, or 0 */
    struct streak_summary cause; /* likewise */
    struct connect_streak streak;
    struct tracked_endpoint *next; /* with the same backend, in another port */
};

/* Indexes the endpoints by their backend, because an answer counts for every Service. */
struct tracked_backend {
    struct frontend backend;
    struct tracked_endpoint *endpoints; /* never empty */
    UT_hash_handle hh;
};

struct ejection_event {
    enum ejection_event_kind kind;
    const struct tracked_endpoint *endpoint;
    enum ejection_state previous_state;
    const char *evidence; /* NULL if the event needs no report, because that of a node covers it */
};

struct ejector_hooks {
    /* The other members of `view` are needed only while the endpoint is ready. */
    void (*get_view)(void *context, const struct port_identity *port,
                     const struct frontend *backend, struct endpoint_view *view);
    void (*handle_event)(void *context, const struct ejection_event *event);
    /* Called when `even_routing_end` becomes or stops being 0. */
    void (*update_routing)(void *context, const struct tracked_endpoint *endpoint);
    void *context;
};

/* All zero but for `hooks` at the start. */
struct ejector {
    struct ejector_hooks hooks;
    struct ejection_evidence evidence;
    struct tracked_port *ports;
    struct tracked_backend *backends;
    size_t endpoint_count;
    usec last_tick_time, previous_tick_time;
    uint64_t event_counts[EJECTION_EVENT_KIND_COUNT];
};

/* The start times of different connects must differ. */
void ejector_record_connect(struct ejector *ejector, const struct endpoint_connect *connect,
                            usec now);
/* Call every EJECTOR_TICK while `endpoint_count` is not 0. */
void ejector_run_tick(struct ejector *ejector, usec now);
/* NULL if the endpoint has no state. */
const struct tracked_endpoint *ejector_find_endpoint(const struct ejector *ejector,
                                                     const struct port_identity *port,
                                                     const struct frontend *backend);
/* Reports no event. */
void ejector_release(struct ejector *ejector);
