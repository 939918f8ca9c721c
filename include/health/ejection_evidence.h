/* Attributes failed connects to the endpoint or to the client. A NetworkPolicy makes a healthy
 * endpoint fail for some clients, so each failure is compared with other connects of its client
 * and of its endpoint. It does no I/O. */
#pragma once

#include "health/connect_history.h"
#include "health/connect_streak.h"

constexpr size_t SIBLING_SAMPLE_SIZE = 32;

/* One TCP port of a Service in one family. */
struct port_identity {
    const char *service_key, *name;
    enum family family;
};

/* A sampled TCP connect. */
struct endpoint_connect {
    struct port_identity port; /* `service_key` is NULL for a direct connect */
    struct frontend backend;
    struct address client; /* as the backend sees it */
    bool is_from_own_host; /* the client is the backend's node, which no NetworkPolicy denies */
    enum connect_outcome outcome;
    usec start_time;
    uint32_t flow_id;
};

enum endpoint_condition {
    ENDPOINT_EJECTABLE,
    ENDPOINT_NODE_FAILING,     /* unanswered connects are evidence about its node instead */
    ENDPOINT_NODE_UNREACHABLE, /* it is excluded already */
    ENDPOINT_NOT_READY,        /* or it has left its slice */
    ENDPOINT_EXEMPT,           /* by its Service's annotation */
};

/* The present state of an endpoint and of its port. */
struct endpoint_view {
    enum endpoint_condition condition;
    bool is_local; /* it runs on this node */
    bool has_affinity, is_zone_aware;
    uint32_t ready_count; /* of the port */
    /* The port's other ready endpoints, or an evenly spaced sample of them. */
    struct frontend siblings[SIBLING_SAMPLE_SIZE];
    size_t sibling_count;
};

/* All zero is valid. */
struct ejection_evidence {
    struct connect_history by_endpoint; /* also by port */
    struct connect_history by_client;   /* with an endpoint or a port */
};

/* The failures of a streak that are attributed to its endpoint. */
struct streak_summary {
    unsigned refused_count, unanswered_count;
    usec start_time, first_unanswered_time; /* NEVER without such a failure */
    struct address client;                  /* one that a sibling answered, or else the first */
    enum sibling_answer {
        SIBLING_ANSWER_NONE,
        SIBLING_ANSWER_OTHER_CLIENT, /* session affinity keeps `client` from trying a sibling */
        SIBLING_ANSWER_SAME_CLIENT,
    } sibling_answer; /* to a connect that began after `start_time` */
};

uint64_t port_identity_hash(const struct port_identity *port);
void ejection_evidence_record(struct ejection_evidence *evidence,
                              const struct endpoint_connect *connect);
/* Whether a failure is attributed to `backend`, and began after its latest answered connect. */
bool ejection_evidence_is_endpoint_failure(const struct ejection_evidence *evidence,
                                           const struct frontend *backend,
                                           const struct endpoint_view *view,
                                           const struct failed_connect *failure);
/* The same, without regard to the client's failures on other endpoints. */
bool ejection_evidence_may_be_endpoint_failure(const struct ejection_evidence *evidence,
                                               const struct frontend *backend,
                                               const struct failed_connect *failure);
struct streak_summary ejection_evidence_summarize(const struct ejection_evidence *evidence,
                                                  uint64_t port_hash,
                                                  const struct frontend *backend,
                                                  const struct endpoint_view *view,
                                                  const struct connect_streak *streak);
void ejection_evidence_release(struct ejection_evidence *evidence);

/* "5 consecutive connects were refused, and another endpoint answered the client 10.0.0.1". */
char *streak_summary_to_string(const struct streak_summary *summary);
