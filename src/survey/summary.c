#include "survey/summary.h"

#include <sys/param.h>

/* For a finding about the agents themselves, and for one about what they observe. */
constexpr size_t AFFECTED_NAME_LIMIT = 10;
constexpr size_t OBSERVER_NAME_LIMIT = 3;

typedef VECTOR(const struct finding *) finding_vector;

struct summary_builder {
    const struct node_index *index;
    const struct agent_findings *const *agents;
    usec now;
    json_object *summary;
    size_t entry_size, bitmap_size; /* so far */
};

static bool is_shared_by_all(json_object *summary, enum finding_kind kind, json_object *entry) {
    return kind != FINDING_AGENT_STATE && document_get_number(entry, "agentCount") ==
                                              document_get_number(summary, "reportingCount");
}

static bool names_all_agents(json_object *entry) {
    return (int64_t)document_get_length(document_get(entry, "agents")) ==
           document_get_number(entry, "agentCount");
}

/* Adds the names of the first agents, and for a FINDING_BEHIND the largest sync age of all. */
static void add_agents(const struct summary_builder *builder, const struct finding *finding,
                       json_object *entry) {
    size_t name_limit =
        finding->kind <= FINDING_SUPPRESSION ? AFFECTED_NAME_LIMIT : OBSERVER_NAME_LIMIT;
    /* An outage gives every agent hundreds of findings, so a full scan for each is too slow. */
    size_t remaining_count = finding->kind == FINDING_BEHIND
                                 ? finding->agent_count
                                 : MIN(finding->agent_count, name_limit);
    AUTO(strings_release) string_vector names = {};
    usec sync_age = -1;
    for (size_t index = 0; remaining_count && index < builder->index->names.count; index++) {
        const struct agent_findings *agent = builder->agents[index];
        if (!agent || !agent_has_finding(agent, finding))
            continue;
        remaining_count--;
        if (names.count < name_limit)
            PUSH(names, copy_string(builder->index->names.items[index]));
        if (agent->sync_age >= 0)
            sync_age = MAX(sync_age, agent->sync_age + builder->now - agent->report_time);
    }
    document_set_number(entry, "agentCount", finding->agent_count);
    document_set(entry, "agents", document_from_strings(&names));
    if (finding->kind == FINDING_BEHIND && sync_age >= 0)
        document_set_number(entry, "secondsSinceSync", sync_age / SECOND);
}

/* Adds nothing if the bitmap does not fit. */
static void add_bitmap(struct summary_builder *builder, const struct finding *finding,
                       json_object *entry) {
    AUTO_FREE char *bitmap = node_bitmap_new(builder->index->names.count);
    size_t bitmap_size = strlen(bitmap) + strlen(",\"bitmap\":\"\"");
    if (builder->bitmap_size + bitmap_size > SUMMARY_BITMAP_SIZE_LIMIT)
        return;
    builder->bitmap_size += bitmap_size;
    for (size_t index = 0; index < builder->index->names.count; index++)
        if (builder->agents[index] && agent_has_finding(builder->agents[index], finding))
            node_bitmap_add(bitmap, index);
    document_set_string(entry, "bitmap", bitmap);
}

/* Returns false if the entry does not fit. */
static bool add_entry(struct summary_builder *builder, const struct finding *finding) {
    AUTO_JSON json_object *entry = check_allocation(json_object_new_object());
    document_set(entry, "subject", json_tokener_parse(finding->subject));
    add_agents(builder, finding, entry);
    size_t entry_size = strlen(document_to_json(entry)) + strlen(",");
    if (builder->entry_size + entry_size > SUMMARY_ENTRY_SIZE_LIMIT)
        return false;
    builder->entry_size += entry_size;
    bool is_read_by_explain =
        finding->kind == FINDING_AGENT_STATE || finding_kind_affects_routing(finding->kind);
    if (is_read_by_explain && !names_all_agents(entry) &&
        !is_shared_by_all(builder->summary, finding->kind, entry))
        add_bitmap(builder, finding, entry);
    json_object_array_add(summary_get_entries(builder->summary, finding->kind), TAKE(entry));
    return true;
}

static int compare_by_frequency(const void *a, const void *b) {
    const struct finding *left = *(const struct finding *const *)a;
    const struct finding *right = *(const struct finding *const *)b;
    return left->agent_count != right->agent_count ? COMPARE(right->agent_count, left->agent_count)
                                                   : strcmp(left->subject, right->subject);
}

/* The agents' states come first, because readers rely on having all of them. The other kinds take
 * turns, so that many findings of one cannot displace those of the others. */
static void add_entries(struct summary_builder *builder, const finding_vector *sorted) {
    FOR_EACH(finding, sorted[FINDING_AGENT_STATE])
        add_entry(builder, *finding);
    for (size_t rank = 0;; rank++) {
        bool has_added = false;
        for (enum finding_kind kind = FINDING_AGENT_STATE + 1; kind < FINDING_KIND_COUNT; kind++) {
            if (rank >= sorted[kind].count)
                continue;
            if (!add_entry(builder, sorted[kind].items[rank]))
                return;
            has_added = true;
        }
        if (!has_added)
            return;
    }
}

static void add_totals(const struct summary_builder *builder) {
    int64_t reporting_count = 0;
    usec oldest_time = builder->now;
    FOR_EACH_IN(agent, builder->agents, builder->index->names.count) {
        if (!*agent || (*agent)->state != AGENT_REPORTING)
            continue;
        reporting_count++;
        oldest_time = MIN(oldest_time, (*agent)->report_time);
    }
    document_set_number(builder->summary, "reportingCount", reporting_count);
    document_set_number(builder->summary, "oldestReportSeconds",
                        (builder->now - oldest_time + SECOND - 1) / SECOND);
    document_set_string(builder->summary, "nodeDigest", builder->index->digest);
}

static void set_kind_field(json_object *summary, const char *section, enum finding_kind kind,
                           json_object *value) {
    AUTO_FREE char *path = format_string("%s.%s", section, finding_kind_to_string(kind));
    document_set(summary, path, check_allocation(value));
}

json_object *summary_build(const struct finding_table *table, const struct node_index *index,
                           const struct agent_findings *const *agents, usec now) {
    json_object *summary = check_allocation(json_object_new_object());
    struct summary_builder builder = {
        .index = index, .agents = agents, .now = now, .summary = summary};
    add_totals(&builder);
    finding_vector sorted[FINDING_KIND_COUNT] = {};
    for (enum finding_kind kind = 0; kind < FINDING_KIND_COUNT; kind++) {
        set_kind_field(summary, "findings", kind, json_object_new_array());
        FOR_EACH_HASHED(finding, table->by_subject[kind])
            PUSH(sorted[kind], finding);
        SORT(sorted[kind], compare_by_frequency);
    }
    add_entries(&builder, sorted);
    for (enum finding_kind kind = 0; kind < FINDING_KIND_COUNT; kind++) {
        size_t count = sorted[kind].count - document_get_length(summary_get_entries(summary, kind));
        if (count)
            set_kind_field(summary, "omitted", kind, json_object_new_uint64(count));
        RELEASE(sorted[kind]);
    }
    return summary;
}

enum membership summary_get_membership(json_object *summary, enum finding_kind kind,
                                       json_object *entry, const struct node_index *index,
                                       const char *name) {
    if (is_shared_by_all(summary, kind, entry))
        return MEMBERSHIP_YES;
    FOR_EACH_ITEM(agent, document_get(entry, "agents"))
        if (strings_equal(json_object_get_string(agent), name))
            return MEMBERSHIP_YES;
    if (names_all_agents(entry))
        return MEMBERSHIP_NO;
    const char *bitmap = document_get_string(entry, "bitmap");
    const char **match = SEARCH(index->names, &name, compare_strings);
    if (!bitmap || !match ||
        !strings_equal(document_get_string(summary, "nodeDigest"), index->digest))
        return MEMBERSHIP_UNKNOWN;
    return node_bitmap_contains(bitmap, (size_t)(match - index->names.items)) ? MEMBERSHIP_YES
                                                                              : MEMBERSHIP_NO;
}

json_object *summary_get_entries(json_object *summary, enum finding_kind kind) {
    return findings_get(document_get(summary, "findings"), kind);
}

size_t summary_count_omitted(json_object *summary, enum finding_kind kind) {
    return json_object_get_uint64(findings_get(document_get(summary, "omitted"), kind));
}
