#include "controller/agent_survey.h"

#include "controller/agent_request.h"
#include "controller/lease.h"
#include "survey/summary.h"
#include "survey/survey_schedule.h"

constexpr usec FINDINGS_TIMEOUT = SECOND;
constexpr usec PUBLICATION_PERIOD = 500 * MILLISECOND;
constexpr size_t PUBLISHED_NAME_LIMIT = 5;

enum agent_version { VERSION_UNKNOWN, VERSION_OUTDATED, VERSION_CURRENT, VERSION_NO_AGENT };

struct surveyed_node {
    struct agent_survey *survey;
    char *name;
    enum agent_version version; /* as of the last reply */
    struct agent_findings agent;
    struct survey_slot slot;
    struct transfer *transfer; /* NULL between polls */
    UT_hash_handle hh;
};

struct agent_survey {
    const struct cluster *cluster;
    uint16_t port;
    struct lease *lease;
    struct http_client http;
    struct surveyed_node *nodes;
    struct finding_table table;
    struct survey_schedule schedule;
    struct timer poll_timer, publication_timer;
};

static void release_request(struct surveyed_node *entry) {
    if (entry->transfer)
        transfer_release(entry->transfer);
    free(TAKE(entry->transfer));
}

static void remove_entry(struct agent_survey *survey, struct surveyed_node *entry) {
    release_request(entry);
    survey_schedule_remove(&survey->schedule, &entry->slot);
    finding_table_remove(&survey->table, &entry->agent);
    UNHASH(survey->nodes, entry);
    free(entry->name);
    free(entry);
}

static void schedule_next_poll(struct agent_survey *survey) {
    timer_start_at(&survey->poll_timer, survey_schedule_get_deadline(&survey->schedule));
}

static void finish_poll(struct surveyed_node *entry, enum agent_state state,
                        enum agent_version version, json_object *reply) {
    struct agent_survey *survey = entry->survey;
    usec now = get_monotonic_time();
    release_request(entry);
    /* An outdated agent that misses one poll is still outdated. */
    if (version != VERSION_UNKNOWN || entry->version != VERSION_OUTDATED)
        entry->version = version;
    if (finding_table_update(&survey->table, &entry->agent, state, reply, now))
        survey_schedule_record_change(&survey->schedule, now);
    survey_schedule_finish_poll(&survey->schedule, &entry->slot,
                                state == AGENT_SILENT ? QUEUE_SILENT : QUEUE_ANSWERING, now);
    schedule_next_poll(survey);
}

static void on_shifts_reply(void *context, CURLcode code, const char *failure) {
    struct surveyed_node *entry = context;
    AUTO(agent_report_clear) struct agent_report report = {.node_name = entry->name};
    agent_report_update(&report, entry->transfer, code);
    if (report.result == POLL_NOT_ZONEPROXY)
        finish_poll(entry, AGENT_OTHER_PROXY, VERSION_NO_AGENT, nullptr);
    else if (agent_report_is_outdated(&report))
        finish_poll(entry, AGENT_OLD, VERSION_OUTDATED, nullptr);
    else if (report.result == POLL_AGENT || report.result == POLL_BESIDE_KUBE_PROXY)
        finish_poll(entry, AGENT_OLD, VERSION_CURRENT, nullptr);
    else
        finish_poll(entry, AGENT_SILENT, VERSION_UNKNOWN, nullptr);
}

/* Returns the Node to send `entry->transfer` to. Without an address, it ends the poll instead. */
static const struct node *prepare_request(struct surveyed_node *entry,
                                          typeof(on_shifts_reply) *finished) {
    const struct node *node = cluster_find(entry->survey->cluster, KIND_NODE, entry->name);
    if (!node_can_be_polled(node)) {
        finish_poll(entry, AGENT_SILENT, VERSION_UNKNOWN, nullptr);
        return nullptr;
    }
    release_request(entry);
    entry->transfer = NEW(struct transfer);
    *entry->transfer = (struct transfer){.finished = finished, .context = entry};
    return node;
}

static void on_findings_reply(void *context, CURLcode code, const char *failure) {
    struct surveyed_node *entry = context;
    const byte_vector *body = &entry->transfer->body;
    AUTO_JSON json_object *reply = !failure && http_status_is_success(entry->transfer->status)
                                       ? json_parse_mapping(body->items, body->count)
                                       : nullptr;
    if (!failure && !document_get(reply, "findings")) {
        /* That reply distinguishes an older agent from another proxy. */
        const struct node *node = prepare_request(entry, on_shifts_reply);
        if (node)
            agent_request_start(&entry->survey->http, entry->transfer, node, entry->survey->port);
    } else if (strings_equal(document_get_string(reply, "node"), entry->name)) {
        finish_poll(entry, AGENT_REPORTING, VERSION_CURRENT, reply);
    } else {
        finish_poll(entry, AGENT_SILENT, VERSION_UNKNOWN, nullptr);
    }
}

static void start_due_poll(void *context) {
    struct agent_survey *survey = context;
    struct surveyed_node *entry =
        survey_schedule_start_poll(&survey->schedule, get_monotonic_time());
    const struct node *node = entry ? prepare_request(entry, on_findings_reply) : nullptr;
    if (node)
        agent_request_send(&survey->http, entry->transfer, node,
                           (struct agent_query){.port = survey->port,
                                                .path = FINDINGS_PATH,
                                                .timeout = FINDINGS_TIMEOUT});
    schedule_next_poll(survey);
}

static bool is_surveyed(const struct node *node) {
    return node && node->is_listed && node->info.is_ready;
}

static struct surveyed_node *find_entry(const struct agent_survey *survey, const char *name) {
    struct surveyed_node *entry;
    HASH_FIND_STR(survey->nodes, name, entry);
    return entry;
}

static void update_nodes(struct agent_survey *survey, usec now) {
    FOR_EACH_HASHED(entry, survey->nodes) {
        if (is_surveyed(cluster_find(survey->cluster, KIND_NODE, entry->name)))
            continue;
        remove_entry(survey, entry);
        survey_schedule_record_change(&survey->schedule, now);
    }
    FOR_EACH_OBJECT(node, node, survey->cluster, KIND_NODE) {
        if (!is_surveyed(node) || find_entry(survey, node->object.key))
            continue;
        struct surveyed_node *entry = NEW(struct surveyed_node);
        *entry = (struct surveyed_node){.survey = survey, .name = copy_string(node->object.key)};
        HASH_ADD_STR(survey->nodes, name, entry);
        finding_table_update(&survey->table, &entry->agent, AGENT_PENDING, nullptr, now);
        survey_schedule_add(&survey->schedule, &entry->slot, entry);
    }
    schedule_next_poll(survey);
}

static void publish_versions(const struct agent_survey *survey) {
    AUTO(strings_release) string_vector names = {};
    int64_t outdated_count = 0, unknown_count = 0;
    FOR_EACH_HASHED(entry, survey->nodes) {
        if (entry->version == VERSION_UNKNOWN)
            unknown_count++;
        if (entry->version != VERSION_OUTDATED)
            continue;
        outdated_count++;
        if (names.count < PUBLISHED_NAME_LIMIT)
            PUSH(names, copy_string(entry->name));
    }
    strings_sort(&names);
    AUTO_JSON json_object *summary = check_allocation(json_object_new_object());
    document_set_number(summary, "outdatedCount", outdated_count);
    document_set(summary, "outdatedNodes", document_from_strings(&names));
    document_set_number(summary, "unknownCount", unknown_count);
    lease_set_annotation(survey->lease, AGENT_SURVEY_ANNOTATION, document_to_json(summary));
}

static void publish_findings(const struct agent_survey *survey, usec now) {
    AUTO(node_index_release) struct node_index index = node_index_build(survey->cluster);
    VECTOR(const struct agent_findings *) agents = {};
    FOR_EACH(name, index.names) {
        const struct surveyed_node *entry = find_entry(survey, *name);
        PUSH(agents, entry ? &entry->agent : nullptr);
    }
    AUTO_JSON json_object *summary = summary_build(&survey->table, &index, agents.items, now);
    lease_set_annotation(survey->lease, SUMMARY_ANNOTATION, document_to_json(summary));
    RELEASE(agents);
}

static void update_annotations(void *context) {
    struct agent_survey *survey = context;
    usec now = get_monotonic_time();
    update_nodes(survey, now);
    publish_versions(survey);
    publish_findings(survey, now);
    timer_start_after(&survey->publication_timer, PUBLICATION_PERIOD);
}

struct agent_survey *agent_survey_open(const struct cluster *cluster, uint16_t port,
                                       struct lease *lease) {
    struct agent_survey *survey = NEW(struct agent_survey);
    *survey = (struct agent_survey){.cluster = cluster, .port = port, .lease = lease};
    http_open(&survey->http);
    timer_open(&survey->poll_timer, start_due_poll, survey);
    timer_open(&survey->publication_timer, update_annotations, survey);
    lease_set_annotation(lease, SURVEY_AUTHOR_ANNOTATION, lease->election.identity);
    update_annotations(survey);
    return survey;
}

void agent_survey_free(struct agent_survey *survey) {
    if (!survey)
        return;
    lease_set_annotation(survey->lease, AGENT_SURVEY_ANNOTATION, "");
    lease_set_annotation(survey->lease, SUMMARY_ANNOTATION, "");
    FOR_EACH_HASHED(entry, survey->nodes)
        remove_entry(survey, entry);
    timer_close(&survey->poll_timer);
    timer_close(&survey->publication_timer);
    http_close(&survey->http);
    free(survey);
}
