#include "survey/finding_table.h"

#include <sys/param.h>

/* The levels of objects and arrays in a subject. A FINDING_OWN_SHIFT has the most. */
constexpr int SUBJECT_DEPTH_LIMIT = 3;

static int compare_finding_pointers(const void *a, const void *b) {
    return COMPARE((uintptr_t)*(struct finding *const *)a, (uintptr_t)*(struct finding *const *)b);
}

static size_t get_entry_size(const char *subject) {
    return sizeof(struct finding) + strlen(subject) + 1;
}

/* Returns NULL if that would grow the table beyond `size_limit`. */
static struct finding *ensure_finding(struct finding_table *table, enum finding_kind kind,
                                      const char *subject, size_t size_limit) {
    struct finding *finding;
    HASH_FIND_STR(table->by_subject[kind], subject, finding);
    size_t size = get_entry_size(subject);
    if (finding || table->size + size > size_limit)
        return finding;
    finding = allocate_zeroed(1, size);
    finding->kind = kind;
    memcpy(finding->subject, subject, strlen(subject));
    HASH_ADD_STR(table->by_subject[kind], subject, finding);
    table->size += size;
    return finding;
}

/* `name` is one of a few constants, so the table's size limit need not apply. */
static void add_constant(struct finding_table *table, struct agent_findings *agent,
                         enum finding_kind kind, const char *name) {
    AUTO_FREE char *subject = format_string("\"%s\"", name);
    PUSH(agent->findings, ensure_finding(table, kind, subject, SIZE_MAX));
}

/* No subject has a null or a floating-point number. json-c would copy NaN into the summary, which
 * other JSON parsers then reject. */
static bool is_valid_subject(json_object *value, int depth_limit) {
    if (document_is_scalar(value))
        return !json_object_is_type(value, json_type_double);
    if (!value || !depth_limit)
        return false;
    FOR_EACH_ITEM(item, value)
        if (!is_valid_subject(item, depth_limit - 1))
            return false;
    if (json_object_is_type(value, json_type_object)) {
        json_object_iter member;
        json_object_object_foreachC(value, member)
            if (!is_valid_subject(member.val, depth_limit - 1))
                return false;
    }
    return true;
}

static void add_subjects(struct finding_table *table, struct agent_findings *agent,
                         enum finding_kind kind, json_object *subjects) {
    size_t count = document_get_length(subjects), added_count = 0;
    for (size_t index = 0; index < MIN(count, FINDING_COUNT_LIMIT); index++) {
        json_object *value = json_object_array_get_idx(subjects, index);
        const char *subject = document_to_json(value);
        struct finding *finding =
            strlen(subject) <= SUBJECT_SIZE_LIMIT && is_valid_subject(value, SUBJECT_DEPTH_LIMIT)
                ? ensure_finding(table, kind, subject, FINDING_TABLE_SIZE_LIMIT)
                : nullptr;
        if (finding) {
            PUSH(agent->findings, finding);
            added_count++;
        }
    }
    if (added_count < count)
        add_constant(table, agent, FINDING_TRUNCATION, finding_kind_to_string(kind));
}

static bool have_equal_findings(const struct agent_findings *a, const struct agent_findings *b) {
    if (a->findings.count != b->findings.count)
        return false;
    for (size_t index = 0; index < a->findings.count; index++)
        if (a->findings.items[index] != b->findings.items[index])
            return false;
    return true;
}

bool finding_table_update(struct finding_table *table, struct agent_findings *agent,
                          enum agent_state state, json_object *reply, usec now) {
    assert((state == AGENT_REPORTING) == (reply != nullptr));
    json_object *sync_age = document_get(reply, "secondsSinceSync");
    struct agent_findings updated = {.state = state,
                                     .report_time = now,
                                     .sync_age =
                                         sync_age ? json_object_get_int(sync_age) * SECOND : -1};
    add_constant(table, &updated, FINDING_AGENT_STATE, agent_state_to_string(state));
    json_object *findings = document_get(reply, "findings");
    for (enum finding_kind kind = FINDING_AGENT_STATE + 1; kind < FINDING_KIND_COUNT; kind++)
        add_subjects(table, &updated, kind, findings_get(findings, kind));
    SORT_UNIQUE(updated.findings, compare_finding_pointers);
    FOR_EACH(finding, updated.findings)
        (*finding)->agent_count++;
    bool has_changed = !have_equal_findings(agent, &updated);
    finding_table_remove(table, agent);
    *agent = updated;
    return has_changed;
}

void finding_table_remove(struct finding_table *table, struct agent_findings *agent) {
    FOR_EACH(entry, agent->findings) {
        struct finding *finding = *entry;
        assert(finding->agent_count);
        finding->agent_count--;
        if (finding->agent_count)
            continue;
        table->size -= get_entry_size(finding->subject);
        UNHASH(table->by_subject[finding->kind], finding);
        free(finding);
    }
    RELEASE(agent->findings);
}

bool agent_has_finding(const struct agent_findings *agent, const struct finding *finding) {
    return SEARCH(agent->findings, &finding, compare_finding_pointers) != nullptr;
}
