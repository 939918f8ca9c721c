#include "agent/pacer.h"

#include "dataplane/inventory.h"

constexpr usec BURST_LIMIT = SECOND;
/* iptables-save reads a rule in about 10 µs, and a dump that the last commit interrupted runs
 * twice. */
constexpr usec GAP_PER_RULE = 25;
constexpr usec MIN_GAP = 5 * MILLISECOND;
constexpr usec MAX_GAP = 3 * SECOND;
constexpr usec GAP_UPDATE_PERIOD = 2 * SECOND;

void pacer_record_commit(struct pacer *pacer, struct mnl_socket *socket, usec started_at) {
    usec idle_time = started_at - pacer->last_commit_at, now = get_monotonic_time();
    if (idle_time >= pacer->gap)
        pacer->burst_started_at = now;
    pacer->last_commit_at = now;
    if (idle_time > MAX_GAP || now - pacer->gap_updated_at < GAP_UPDATE_PERIOD)
        return;
    usec rule_count = (usec)inventory_count_foreign_rules(socket);
    usec gap = rule_count ? MIN_GAP + rule_count * GAP_PER_RULE : 0;
    pacer->gap = gap < MAX_GAP ? gap : MAX_GAP;
    pacer->gap_updated_at = now;
}

usec pacer_get_deadline(const struct pacer *pacer, usec now) {
    return now - pacer->burst_started_at < BURST_LIMIT ? now : pacer->last_commit_at + pacer->gap;
}
