#include "outage/outage_comment.h"

#include "outage/agent_reports.h"
#include "outage/reachability.h"

/* With names of 253 characters, the comment must fit the CRD's limit of 1,024. */
constexpr size_t NAMED_REPORTER_LIMIT = 2;

/* `reporters` is empty if the reports have ended since the outage began. */
static char *format_comment(const char *summary, string_vector *reporters,
                            const char *probe_results) {
    if (!reporters->count)
        return format_string("%s: reported by agents earlier; the controller's probes %s", summary,
                             probe_results);
    strings_sort(reporters);
    AUTO_FREE char *names = strings_abbreviate(reporters, NAMED_REPORTER_LIMIT);
    return format_string("%s: reported by the agents on %s; the controller's probes %s", summary,
                         names, probe_results);
}

static char *format_zone_probe_results(const struct observed_zone *zone) {
    if (reachability_is_zone_silent(zone))
        return format_string("got no answer from %u of %u sampled nodes", zone->sample.count,
                             zone->sample.count);
    struct probe_loss loss = reachability_get_loss(zone);
    return format_string("got no answer in %u of %u attempts", loss.lost_count, loss.total_count);
}

char *outage_comment_describe_zone(const struct observed_zone *zone, bool is_degraded, usec now) {
    AUTO_FREE char *summary =
        format_string("zone %s is %s", zone->target.name, is_degraded ? "degraded" : "unreachable");
    AUTO_FREE char *probe_results = format_zone_probe_results(zone);
    AUTO(strings_release) string_vector reporters = {};
    agent_reports_list_reporters(&zone->target, now, &reporters);
    return format_comment(summary, &reporters, probe_results);
}

char *outage_comment_describe_nodes(const struct observations *observations,
                                    const observed_node_vector *nodes, usec now) {
    AUTO(strings_release) string_vector reporters = {};
    unsigned silent_count = 0;
    FOR_EACH(node, *nodes) {
        if (reachability_is_node_silent(*node))
            silent_count++;
        if (reporters.count < NAMED_REPORTER_LIMIT)
            agent_reports_list_node_reporters(*node, now, &reporters);
    }
    AUTO_FREE char *summary =
        format_string("%u of %u nodes unreachable", nodes->count, observations->node_count);
    AUTO_FREE char *probe_results = format_string("got no answer from %u of them", silent_count);
    return format_comment(summary, &reporters, probe_results);
}
