/* Decides from the observations which outage is published, and when it ends. It is a state machine
 * without I/O, on an injected monotonic clock. */
#pragma once

#include "kube/token_bucket.h"
#include "outage/observations.h"
#include "outage/outage_report.h"

constexpr usec OUTAGE_HOLD_DOWN_PERIOD = 10 * SECOND;
/* A shifted target gets no traffic, so its agents' evidence can end before the outage does. After
 * this long without a report, a target that Kubernetes considers ready is tried again. */
constexpr usec UNREPORTED_OUTAGE_LIMIT = 15 * MINUTE;

struct outage_policy {
    struct outage_report report;
    struct token_bucket node_list_limit; /* each change of the list is sent to every agent */
    unsigned short random_state[3];
};

/* `published_shift` is the unexpired ZoneShift of a previous leader, or NULL. It is adopted. */
void outage_policy_init(struct outage_policy *policy, struct observations *observations,
                        const struct shift *published_shift, unsigned short seed, usec now);
/* Returns whether the state or the target of `policy->report` has changed. */
bool outage_policy_evaluate(struct outage_policy *policy, struct observations *observations,
                            usec now);
void outage_policy_release(struct outage_policy *policy);
