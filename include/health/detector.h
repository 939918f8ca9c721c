/* Decides which nodes are unreachable and which zone to shift. It is a state machine without I/O:
 * the caller supplies the time and the results of probes and of Service connections.
 *
 * A node is marked unreachable when its probes fail more often than packet loss explains
 * (loss_test.h), one more sign agrees (peer_evidence.h), an inspection finds no life
 * (peer_inspection.h), and no guard objects (guards.h). Any answer from the node resets that
 * evidence.
 *
 * Each tick runs these stages, none of which calls another: probe_results.h, peer_health.h,
 * outage.h, zone_health.h and schedule.h. */
#pragma once

#include "health/detector_state.h"

void detector_release(struct detector *detector);
/* The new peer is PEER_UNMONITORED. */
struct peer *detector_add_peer(struct detector *detector, const char *zone_name, void *owner);
/* Restores the state of a new peer that answered probes before a restart. */
void detector_restore_peer(struct peer *peer, bool is_unreachable, usec now);
void detector_remove_peer(struct detector *detector, struct peer *peer);
void detector_set_own_zone(struct detector *detector, const char *zone_name);
/* Records proof of life: a packet came from the node or its Pods at or after `start_time`. */
void detector_record_answer(struct detector *detector, struct peer *peer, usec start_time);

/* Evidence is void if the peer has answered since `time`. */
void detector_record_evidence(struct detector *detector, struct peer *peer, enum evidence_kind kind,
                              usec time);
/* Asks for one probe soon, after an observation that is too weak to be evidence. */
void detector_request_probe(struct detector *detector, struct peer *peer);

/* An inspection reads a peer's established connections twice, at least 400 ms apart, and probes its
 * endpoints. It reports what it finds through the functions above, and then its end. */
bool detector_needs_inspection(const struct detector *detector, const struct peer *peer);
void detector_record_inspection(struct detector *detector, struct peer *peer,
                                struct inspection_result result);
/* Whether the unanswered connects to `peer` should go to another backend although the evidence does
 * not suffice to mark it. Asked at the end of each inspection. */
bool detector_should_move_connects(const struct detector *detector, const struct peer *peer);
/* A reference is the API server or the gateway. It is probed like a peer, and is never marked. */
struct peer *detector_add_reference(struct detector *detector, void *owner);
/* Call every DETECTOR_TICK with the monotonic time. */
void detector_run_tick(struct detector *detector, usec now);
/* A metric label, such as "no_connectivity". */
const char *suppression_to_string(enum suppression suppression);
