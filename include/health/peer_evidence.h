/* The signs, other than failed probes, that a peer is unreachable. */
#pragma once

#include "health/detector_state.h"

enum peer_sign {
    SIGN_NONE,
    SIGN_UNANSWERED_CONNECTS,
    SIGN_UNACKNOWLEDGED_DATA,
    SIGN_MISSING_ROUTE,
    SIGN_UNREADY,
    SIGN_UNREACHABLE_ZONE,
    SIGN_UNANSWERED_ENDPOINT_PROBE,
};

void peer_evidence_record(struct peer *peer, enum evidence_kind kind, usec time);
/* Drops the evidence that has outlived its lifetime. */
void peer_evidence_expire(struct peer *peer, usec now);
/* Whether there is any evidence against `peer` or its zone, even if it amounts to no sign. */
bool peer_evidence_exists(const struct peer *peer);
/* The first sign that holds, according to the last inspection. */
enum peer_sign peer_evidence_get_sign(const struct detector *detector, const struct peer *peer);
/* Describes the failed probes and `sign`. The caller frees the string. */
char *peer_evidence_format(const struct detector *detector, const struct peer *peer,
                           enum peer_sign sign);
