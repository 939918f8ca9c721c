#include "outage/reachability.h"

#include "outage/agent_reports.h"

#include <sys/param.h>

constexpr usec PROBE_PERIOD = SECOND;
/* While the last probe is unanswered, and to measure the loss of a reported zone. */
constexpr usec FAST_PROBE_PERIOD = 250 * MILLISECOND;
/* For a silent node outside the samples, of which there may be a third of the cluster. */
constexpr usec SLOW_PROBE_PERIOD = 5 * SECOND;
/* Two on each port. */
constexpr unsigned SILENT_TIMEOUT_COUNT = 4;
/* Low enough that of nodes which fail together, none is answering once the first is silent. */
constexpr unsigned MAX_ANSWERING_SEND_COUNT = 2;
constexpr unsigned LOSS_HISTORY_LENGTH = 32;
/* Agents shift a zone at 15%. These thresholds only corroborate that. */
constexpr unsigned LOSSY_PERCENT = 8;
constexpr unsigned LOSSY_LOST_COUNT = 3;
constexpr unsigned PUBLISHED_LOSSY_PERCENT = 4;

bool reachability_is_node_answering(const struct observed_node *node) {
    return node->probes.last_answer_time && node->probes.send_count <= MAX_ANSWERING_SEND_COUNT;
}

bool reachability_is_node_silent(const struct observed_node *node) {
    return node->probes.timeout_count >= SILENT_TIMEOUT_COUNT;
}

static bool is_target_suspect(const struct outage_target *target, usec now) {
    return target->is_published || agent_reports_count(target, now) > 0;
}

static usec get_probe_period(const struct observed_node *node, usec now) {
    if (reachability_is_node_silent(node))
        return node->is_sampled ? PROBE_PERIOD : SLOW_PROBE_PERIOD;
    if (node->probes.send_count > 0 ||
        (node->is_sampled && is_target_suspect(&node->zone->target, now)))
        return FAST_PROBE_PERIOD;
    return PROBE_PERIOD;
}

static void schedule_probe(struct observed_node *node, usec now, size_t limit,
                           observed_node_vector *nodes) {
    struct probe_history *probes = &node->probes;
    if (nodes->count >= limit ||
        (probes->last_send_time && now - probes->last_send_time < get_probe_period(node, now)))
        return;
    /* A firewall may drop one of the two ports, so failing probes alternate between them. */
    if (probes->send_count > 0)
        probes->uses_health_port = !probes->uses_health_port;
    probes->send_count++;
    probes->last_send_time = now;
    PUSH(*nodes, node);
}

void reachability_schedule_probes(struct observations *observations, usec now, size_t limit,
                                  observed_node_vector *nodes) {
    FOR_EACH_HASHED(zone, observations->zones)
        FOR_EACH(node, zone->sample)
            schedule_probe(*node, now, limit, nodes);
    FOR_EACH_HASHED(node, observations->nodes) {
        if (node->is_sampled)
            continue;
        if (is_target_suspect(&node->target, now) && !observed_node_is_retired(node, now))
            schedule_probe(node, now, limit, nodes);
        else
            node->probes = (struct probe_history){};
    }
}

void reachability_record_result(struct observations *observations, const char *node_name,
                                usec send_time, bool is_answered, usec now) {
    struct observed_node *node = observations_find_node(observations, node_name);
    if (!node)
        return;
    struct probe_history *probes = &node->probes;
    probes->loss_bits <<= 1;
    probes->result_count = MIN(probes->result_count + 1, LOSS_HISTORY_LENGTH);
    if (is_answered) {
        probes->last_answer_time = now;
        probes->send_count = 0;
        probes->timeout_count = 0;
        node->zone->last_answer_time = now;
        return;
    }
    probes->loss_bits |= 1;
    if (send_time < probes->last_answer_time)
        return;
    probes->timeout_count++;
    if (probes->timeout_count != SILENT_TIMEOUT_COUNT || !observed_node_is_ready(node))
        return;
    observations->node_suspicion_time = now;
    if (node->is_sampled && reachability_is_zone_silent(node->zone))
        observations->zone_suspicion_time = now;
}

bool reachability_is_zone_silent(const struct observed_zone *zone) {
    FOR_EACH(node, zone->sample)
        if (!reachability_is_node_silent(*node))
            return false;
    return true;
}

unsigned reachability_count_answering(const struct observed_zone *zone) {
    unsigned count = 0;
    FOR_EACH(node, zone->sample)
        if (reachability_is_node_answering(*node))
            count++;
    return count;
}

double reachability_estimate_answering(const struct observations *observations) {
    double count = 0;
    FOR_EACH_HASHED(zone, observations->zones)
        count += (double)zone->node_count * reachability_count_answering(zone) / zone->sample.count;
    return count;
}

struct probe_loss reachability_get_loss(const struct observed_zone *zone) {
    struct probe_loss sum = {};
    struct probe_loss worst = {};
    FOR_EACH(node, zone->sample) {
        if (reachability_is_node_silent(*node))
            continue;
        struct probe_loss loss = {.lost_count =
                                      (unsigned)__builtin_popcount((*node)->probes.loss_bits),
                                  .total_count = (*node)->probes.result_count};
        sum.lost_count += loss.lost_count;
        sum.total_count += loss.total_count;
        if (loss.lost_count > worst.lost_count)
            worst = loss;
    }
    return (struct probe_loss){.lost_count = sum.lost_count - worst.lost_count,
                               .total_count = sum.total_count - worst.total_count};
}

bool reachability_is_zone_lossy(const struct observations *observations,
                                const struct observed_zone *zone) {
    struct probe_loss loss = reachability_get_loss(zone);
    if (zone->target.is_published) /* hysteresis */
        return loss.lost_count > 0 &&
               100 * loss.lost_count >= PUBLISHED_LOSSY_PERCENT * loss.total_count;
    if (loss.lost_count < LOSSY_LOST_COUNT ||
        100 * loss.lost_count < LOSSY_PERCENT * loss.total_count)
        return false;
    struct probe_loss baseline = {};
    FOR_EACH_HASHED(other_zone, observations->zones) {
        if (other_zone == zone)
            continue;
        struct probe_loss other_loss = reachability_get_loss(other_zone);
        baseline.lost_count += other_loss.lost_count;
        baseline.total_count += other_loss.total_count;
    }
    return loss.lost_count * baseline.total_count >= 2 * baseline.lost_count * loss.total_count;
}
