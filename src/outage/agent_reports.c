#include "outage/agent_reports.h"

static bool is_current(const struct reporter *reporter, usec now) {
    return reporter->expiry_time > now;
}

static struct reporter *find_slot(struct outage_target *target, const char *node_name, usec now) {
    struct reporter *free_slot = nullptr;
    FOR_EACH_IN(reporter, target->reporters, REQUIRED_REPORTER_COUNT) {
        if (strings_equal(reporter->node_name, node_name))
            return reporter;
        if (!is_current(reporter, now))
            free_slot = reporter;
    }
    return free_slot;
}

/* Sets `*suspicion_time` if `agent` is the first to report `target`. */
static void add_report(struct outage_target *target, struct observed_node *agent, bool is_degraded,
                       usec now, usec *suspicion_time) {
    if (!target->is_published && agent_reports_count(target, now) == 0)
        *suspicion_time = now;
    target->last_report_time = now;
    struct reporter *slot = find_slot(target, agent->target.name, now);
    if (!slot)
        return;
    replace_string(&slot->node_name, copy_string(agent->target.name));
    slot->expiry_time = now + REPORT_LIFETIME;
    slot->reports_degradation = is_degraded;
    agent->report_expiry_time = slot->expiry_time;
}

void agent_reports_record(struct observations *observations, const char *agent_node_name,
                          const struct agent_outages *outages, usec now) {
    struct observed_node *agent = observations_find_node(observations, agent_node_name);
    if (!agent)
        return;
    struct observed_zone *zone = observations_find_zone(observations, outages->zone);
    if (zone && zone != agent->zone)
        add_report(&zone->target, agent, outages->is_degraded, now,
                   &observations->zone_suspicion_time);
    FOR_EACH(name, outages->nodes) {
        struct observed_node *node = observations_find_node(observations, *name);
        if (node && node != agent && !observed_node_is_retired(node, now))
            add_report(&node->target, agent, false, now, &observations->node_suspicion_time);
    }
}

unsigned agent_reports_count(const struct outage_target *target, usec now) {
    unsigned count = 0;
    FOR_EACH_IN(reporter, target->reporters, REQUIRED_REPORTER_COUNT)
        if (is_current(reporter, now))
            count++;
    return count;
}

bool agent_reports_have_degradation(const struct outage_target *target, usec now) {
    FOR_EACH_IN(reporter, target->reporters, REQUIRED_REPORTER_COUNT)
        if (is_current(reporter, now) && reporter->reports_degradation)
            return true;
    return false;
}

void agent_reports_list_reporters(const struct outage_target *target, usec now,
                                  string_vector *names) {
    FOR_EACH_IN(reporter, target->reporters, REQUIRED_REPORTER_COUNT)
        if (is_current(reporter, now) && !strings_contain(names, reporter->node_name))
            PUSH(*names, copy_string(reporter->node_name));
}

void agent_reports_list_node_reporters(const struct observed_node *node, usec now,
                                       string_vector *names) {
    if (agent_reports_count(&node->target, now) == 0)
        return;
    agent_reports_list_reporters(&node->target, now, names);
    if (!agent_reports_have_degradation(&node->zone->target, now))
        agent_reports_list_reporters(&node->zone->target, now, names);
}
