/* Which nodes the controller probes, and what the results say about nodes and zones. No I/O. */
#pragma once

#include "outage/observations.h"

/* Results are read every 100 ms, and after 1 s an answer may be to the retransmitted SYN. */
constexpr usec OUTAGE_PROBE_TIMEOUT = 850 * MILLISECOND;

/* Appends at most `limit` nodes that are due for a probe, and records that it is sent. Each node's
 * `probes.uses_health_port` gives the port. */
void reachability_schedule_probes(struct observations *observations, usec now, size_t limit,
                                  observed_node_vector *nodes);
void reachability_record_result(struct observations *observations, const char *node_name,
                                usec send_time, bool is_answered, usec now);

/* A node is neither answering nor silent before its first result, and while it begins to fail. */
bool reachability_is_node_answering(const struct observed_node *node);
bool reachability_is_node_silent(const struct observed_node *node);
/* Whether every node of its sample is silent. */
bool reachability_is_zone_silent(const struct observed_zone *zone);
/* Of its sample. */
unsigned reachability_count_answering(const struct observed_zone *zone);
/* The answering nodes of all zones, extrapolated from their samples. */
double reachability_estimate_answering(const struct observations *observations);

struct probe_loss {
    unsigned lost_count, total_count;
};

/* Of the sampled nodes that are not silent, without the one that loses most. */
struct probe_loss reachability_get_loss(const struct observed_zone *zone);
/* Whether `zone` loses probes, and at least twice as many as the other zones. */
bool reachability_is_zone_lossy(const struct observations *observations,
                                const struct observed_zone *zone);
