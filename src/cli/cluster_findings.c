#include "cli/cluster_findings.h"

/* A running controller renews its Lease every 2 to 2.4 s. */
constexpr usec OVERDUE_LEASE_AGE = 6 * SECOND;

json_object *cluster_findings_read(struct cluster_session *session, const char *subject) {
    struct shift_session *shifts = &session->shifts;
    const char *text = shift_get_lease_annotation(shifts, SUMMARY_ANNOTATION);
    json_object *summary = text ? json_parse_mapping(text, strlen(text)) : nullptr;
    if (!summary) {
        cluster_session_add_unknown(
            session, "%s, because %s", subject,
            string_or_default(shift_describe_missing_controller(shifts),
                              "the controller has just started, or is too old to collect them"));
        return nullptr;
    }
    /* The extra second covers the time between building the summary and the renewal. */
    int64_t lease_seconds = shift_get_lease_age(shifts) / SECOND + 1;
    document_set_number(summary, "oldestReportSeconds",
                        json_object_get_int(document_get(summary, "oldestReportSeconds")) +
                            lease_seconds);
    if (shift_get_lease_age(shifts) > OVERDUE_LEASE_AGE)
        cluster_session_add_unknown(session,
                                    "what agents have found in the last %s, because the controller "
                                    "has not renewed its Lease since",
                                    duration_to_string(lease_seconds * SECOND).text);
    return summary;
}

const char *describe_agent_state(enum agent_state state) {
    static const char *const predicates[AGENT_STATE_COUNT] = {
        [AGENT_PENDING] = "not yet polled by the controller",
        [AGENT_REPORTING] = "reporting",
        [AGENT_SILENT] = "not answering the controller",
        [AGENT_OLD] = "running an older agent, which reports no findings",
        [AGENT_OTHER_PROXY] = "running another proxy"};
    return predicates[state];
}

json_object *cluster_findings_find_state(json_object *summary, enum agent_state state) {
    FOR_EACH_ITEM(entry, summary_get_entries(summary, FINDING_AGENT_STATE))
        if (strings_equal(document_get_string(entry, "subject"), agent_state_to_string(state)))
            return entry;
    return nullptr;
}
