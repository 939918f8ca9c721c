#include "survey/findings.h"

const char *finding_kind_to_string(enum finding_kind kind) {
    static const char *const names[FINDING_KIND_COUNT] = {
        [FINDING_AGENT_STATE] = "states",
        [FINDING_VERSION] = "versions",
        [FINDING_SETTING] = "settings",
        [FINDING_BEHIND] = "behind",
        [FINDING_SUPPRESSION] = "suppressedDetection",
        [FINDING_TRUNCATION] = "truncations",
        [FINDING_OWN_SHIFT] = "ownShifts",
        [FINDING_UNHEALTHY_ZONE] = "unhealthyZones",
        [FINDING_UNREACHABLE_NODE] = "unreachableNodes",
        [FINDING_UNMONITORED_NODE] = "unmonitoredNodes",
        [FINDING_EJECTION] = "ejections",
        [FINDING_SUSPECT] = "suspectedEndpoints",
        [FINDING_FALLBACK] = "fallbacks",
        [FINDING_SKIP] = "skips",
        [FINDING_REFUSED_SERVICE] = "refusedServices"};
    assert(kind < FINDING_KIND_COUNT);
    return names[kind];
}

const char *agent_state_to_string(enum agent_state state) {
    static const char *const names[AGENT_STATE_COUNT] = {[AGENT_PENDING] = "Pending",
                                                         [AGENT_REPORTING] = "Reporting",
                                                         [AGENT_SILENT] = "Silent",
                                                         [AGENT_OLD] = "Old",
                                                         [AGENT_OTHER_PROXY] = "OtherProxy"};
    assert(state < AGENT_STATE_COUNT);
    return names[state];
}

bool finding_kind_affects_routing(enum finding_kind kind) {
    return kind == FINDING_SETTING || kind == FINDING_BEHIND || kind == FINDING_TRUNCATION ||
           kind == FINDING_OWN_SHIFT || kind == FINDING_UNREACHABLE_NODE ||
           kind == FINDING_EJECTION || kind == FINDING_SUSPECT;
}

json_object *findings_get(json_object *findings, enum finding_kind kind) {
    return json_object_object_get(findings, finding_kind_to_string(kind));
}

static void append_subject(json_object *findings, enum finding_kind kind, json_object *subject) {
    if (!findings_get(findings, kind))
        document_set(findings, finding_kind_to_string(kind),
                     check_allocation(json_object_new_array()));
    json_object_array_add(findings_get(findings, kind), subject);
}

static void record_truncation(json_object *findings, enum finding_kind kind) {
    const char *name = finding_kind_to_string(kind);
    FOR_EACH_ITEM(subject, findings_get(findings, FINDING_TRUNCATION))
        if (strings_equal(json_object_get_string(subject), name))
            return;
    append_subject(findings, FINDING_TRUNCATION, check_allocation(json_object_new_string(name)));
}

void findings_add(json_object *findings, enum finding_kind kind, json_object *subject) {
    if (document_get_length(findings_get(findings, kind)) < FINDING_COUNT_LIMIT &&
        strlen(document_to_json(subject)) <= SUBJECT_SIZE_LIMIT) {
        append_subject(findings, kind, subject);
        return;
    }
    json_object_put(subject);
    record_truncation(findings, kind);
}

void findings_add_string(json_object *findings, enum finding_kind kind, const char *subject) {
    findings_add(findings, kind, check_allocation(json_object_new_string(subject)));
}
