#include "outage/poll_schedule.h"

#include "outage/reachability.h"

#include <sys/param.h>

struct poll_rate {
    usec interval;       /* between any two polls */
    usec agent_interval; /* the minimum between two polls of one agent */
};

constexpr struct poll_rate IDLE_RATE = {.interval = 200 * MILLISECOND,
                                        .agent_interval = 2 * SECOND};
constexpr struct poll_rate SUSPECT_NODE_RATE = {.interval = 10 * MILLISECOND,
                                                .agent_interval = 250 * MILLISECOND};
constexpr struct poll_rate SUSPECT_ZONE_RATE = {.interval = MILLISECOND,
                                                .agent_interval = 250 * MILLISECOND};
constexpr usec SUSPICION_DURATION = 20 * SECOND;
/* The rotation makes up for at most this much time in one call. */
constexpr usec MAX_BACKLOG = 200 * MILLISECOND;
constexpr usec REPORTER_POLL_PERIOD = SECOND;
constexpr size_t MAX_REPORTER_POLLS_PER_CALL = 10;

static bool is_suspicion_recent(usec suspicion_time, usec now) {
    return suspicion_time && now - suspicion_time < SUSPICION_DURATION;
}

static struct poll_rate get_poll_rate(const struct observations *observations, usec now) {
    bool has_published_zone = false;
    FOR_EACH_HASHED(zone, observations->zones)
        if (zone->target.is_published)
            has_published_zone = true;
    if (is_suspicion_recent(observations->zone_suspicion_time, now))
        return has_published_zone ? SUSPECT_NODE_RATE : SUSPECT_ZONE_RATE;
    return is_suspicion_recent(observations->node_suspicion_time, now) ? SUSPECT_NODE_RATE
                                                                       : IDLE_RATE;
}

/* A poll of a dead node would occupy a connection until its timeout. */
static bool is_poll_due(const struct observed_node *node, usec period, usec now) {
    return (!node->last_poll_time || now - node->last_poll_time >= period) &&
           !observed_node_is_retired(node, now) && !reachability_is_node_silent(node) &&
           !reachability_is_zone_silent(node->zone);
}

static void select_reporters(struct observations *observations, usec now, size_t limit,
                             observed_node_vector *nodes) {
    FOR_EACH_HASHED(node, observations->nodes) {
        if (nodes->count >= limit)
            return;
        if (node->report_expiry_time > now && is_poll_due(node, REPORTER_POLL_PERIOD, now)) {
            node->last_poll_time = now;
            PUSH(*nodes, node);
        }
    }
}

void poll_schedule_select(struct poll_schedule *schedule, struct observations *observations,
                          usec now, size_t limit, observed_node_vector *nodes) {
    select_reporters(observations, now, MIN(limit, MAX_REPORTER_POLLS_PER_CALL), nodes);
    struct poll_rate rate = get_poll_rate(observations, now);
    schedule->next_time = MAX(schedule->next_time, now - MAX_BACKLOG);
    size_t node_count = observations->ordered_nodes.count;
    for (size_t visited_count = 0;
         visited_count < node_count && nodes->count < limit && schedule->next_time <= now;
         visited_count++) {
        size_t index = schedule->next_index % node_count;
        schedule->next_index = index + 1;
        struct observed_node *node = observations->ordered_nodes.items[index];
        if (!is_poll_due(node, rate.agent_interval, now))
            continue;
        node->last_poll_time = now;
        schedule->next_time += rate.interval;
        PUSH(*nodes, node);
    }
}
