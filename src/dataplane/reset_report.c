#include "dataplane/reset_report.h"

#include "base/event_log.h"

constexpr uint32_t MAX_NAMED_BACKENDS = 3;

void reset_report_add(struct reset_report *report, enum reset_cause cause,
                      const struct flow *flow) {
    struct reset_summary *summary = &report->summaries[cause];
    report->total_counts[cause]++;
    summary->connection_count++;
    if (summary->has_more_backends)
        return;
    struct address_string name = address_port_to_string(&flow->backend, flow->backend_port);
    if (strings_contain(&summary->backend_names, name.text))
        return;
    if (summary->backend_names.count < MAX_NAMED_BACKENDS)
        PUSH(summary->backend_names, copy_string(name.text));
    else
        summary->has_more_backends = true;
}

void reset_report_flush(struct reset_report *report) {
    static const char *const reasons[] = {[RESET_CAUSE_DEAD_NODE] = "on an unreachable node",
                                          [RESET_CAUSE_DRAIN] = "past a drain deadline",
                                          [RESET_CAUSE_DRAIN_IDLE] = "in a drain, while idle",
                                          [RESET_CAUSE_REBALANCE] =
                                              "above their share after a shift"};
    for (enum reset_cause cause = 0; cause < RESET_CAUSE_COUNT; cause++) {
        struct reset_summary *summary = &report->summaries[cause];
        if (!summary->connection_count)
            continue;
        strings_sort(&summary->backend_names);
        AUTO_FREE char *names = strings_join(&summary->backend_names, ", ");
        event_log_append(LOG_INFO, "reset", "reset %zu %s to backends %s: %s%s",
                         summary->connection_count,
                         select_plural(summary->connection_count, "connection", "connections"),
                         reasons[cause], names, summary->has_more_backends ? " and others" : "");
        strings_release(&summary->backend_names);
        *summary = (struct reset_summary){};
    }
}
