/* The decisions of leader election, without I/O. A Lease has expired when its spec has stayed
 * unchanged for its duration on the local monotonic clock, so the candidates' wall clocks need not
 * agree. */
#pragma once

#include "base/clock.h"
#include "base/document.h"

#define LEASE_NAME "zoneproxy-controller"
constexpr usec LEASE_DURATION = 15 * SECOND;
/* The holder stops acting this long after it began its last successful renewal, which is well
 * before another candidate may start. */
constexpr usec LEASE_RENEW_DEADLINE = 10 * SECOND;

/* Replaces LEASE_DURATION for a candidate that has found an outage, which may have taken the holder
 * down. If it has not, both act until the holder's next read; the preconditions of all writes make
 * that safe. */
constexpr usec URGENT_LEASE_DURATION = 4 * SECOND;

struct election {
    char *identity;
    bool is_urgent;
    json_object *observed; /* the stored Lease, or NULL if there is none */
    usec observed_since;   /* when its spec last changed */
    usec held_until;
};

/* Records the reply to a read; `stored` is NULL if the Lease does not exist. Returns whether this
 * candidate may claim it. */
bool election_record_read(struct election *election, json_object *stored, usec now);
/* Records the reply to a successful claim whose preceding read began at `attempt_start`. */
void election_record_claim(struct election *election, json_object *stored, usec attempt_start,
                           usec now);
bool election_is_leader(const struct election *election, usec now);
/* The Lease to write. It keeps the observed resourceVersion, so that only one of two concurrent
 * claims succeeds. */
json_object *election_build_claim(const struct election *election, usec wall_time);
/* Ends the leadership. Returns the Lease without a holder, or NULL if it was not held. */
json_object *election_resign(struct election *election, usec now);
void election_release(struct election *election);
