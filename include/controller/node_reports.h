/* What the controller has learnt about Nodes besides their objects. */
#pragma once

#include "base/clock.h"
#include "base/hash.h"
#include "base/strings.h"
#include "health/connect_counts.h"

/* The outcome of the last poll of a node. */
enum poll_result : uint8_t {
    POLL_PENDING, /* the first poll has not ended */
    POLL_NO_ADDRESS,
    POLL_NO_ANSWER,
    POLL_REPLY_TOO_LARGE,
    POLL_WRONG_NODE,
    POLL_NOT_ZONEPROXY,
    POLL_BESIDE_KUBE_PROXY, /* an agent reports that kube-proxy runs too */
    POLL_AGENT,
};

struct reported_connects {
    char *shift_name;
    struct shift_connects connects;
};

/* The last reply of one node's agent. */
struct agent_report {
    char *node_name;
    enum poll_result result;
    string_vector applied_shifts; /* identities */
    json_object *connections;     /* counts by identity; NULL if the reply has none */
    bool precedes_marks; /* `connections` may lack the direct ones to newly marked endpoints */
    usec poll_time;      /* wall clock; when the request of the last finished poll was sent, or 0 */
    VECTOR(struct reported_connects) connects; /* for the shifts of pool drains */
    UT_hash_handle hh;
};

static inline bool poll_result_is_other_proxy(enum poll_result result) {
    return result == POLL_NOT_ZONEPROXY || result == POLL_BESIDE_KUBE_PROXY;
}

/* An agent that does not support partial shifts applies them in full, and reports no connections.
 */
static inline bool agent_report_is_outdated(const struct agent_report *report) {
    return report->result == POLL_AGENT && !report->connections;
}

/* The connections that remain for the shift `identity`, or -1 if the agent has not counted them. */
int64_t agent_report_get_connections(const struct agent_report *report, const char *identity);
/* NULL if the agent has reported none for that shift. */
const struct shift_connects *agent_report_find_connects(const struct agent_report *report,
                                                        const char *shift_name);

struct selector_match {
    char *selector;
    bool is_invalid;          /* the API server rejects `selector` */
    string_vector node_names; /* sorted */
};

typedef VECTOR(struct selector_match) selector_match_vector;

/* NULL if `selector` is empty or has not been evaluated yet. */
const struct selector_match *selector_matches_find(const selector_match_vector *matches,
                                                   const char *selector);
