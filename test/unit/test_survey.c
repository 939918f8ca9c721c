#include "support.h"

#include "agent/agent.h"
#include "server/findings_report.h"
#include "survey/summary.h"
#include "survey/survey_schedule.h"

constexpr size_t NODE_COUNT = 5000;
constexpr usec START = HOUR;

struct survey {
    struct cluster *cluster;
    struct node_index index;
    struct finding_table table;
    struct agent_findings agents[NODE_COUNT];
};

static int create_survey(void **state) {
    struct survey *survey = NEW(struct survey);
    survey->cluster = cluster_new(nullptr);
    for (size_t index = 0; index < NODE_COUNT; index++) {
        AUTO_FREE char *name = format_string("ip-10-0-%04zu.eu-central-1.compute.internal", index);
        cluster_put_node(survey->cluster, name, &(struct node_info){});
    }
    survey->index = node_index_build(survey->cluster);
    *state = survey;
    return 0;
}

static int free_survey(void **state) {
    struct survey *survey = *state;
    FOR_EACH_IN(agent, &survey->agents[0], NODE_COUNT)
        finding_table_remove(&survey->table, agent);
    assert_int_equal(survey->table.size, 0);
    node_index_release(&survey->index);
    cluster_free(survey->cluster);
    free(survey);
    return 0;
}

/* Takes `findings`. Returns whether the agent's findings have changed. */
static bool report_findings(struct survey *survey, size_t index, json_object *findings) {
    AUTO_JSON json_object *reply = json_object_new_object();
    document_set(reply, "findings", findings);
    return finding_table_update(&survey->table, &survey->agents[index], AGENT_REPORTING, reply,
                                START);
}

static json_object *build_summary(const struct survey *survey, usec now) {
    static const struct agent_findings *agents[NODE_COUNT];
    for (size_t index = 0; index < NODE_COUNT; index++)
        agents[index] = &survey->agents[index];
    return summary_build(&survey->table, &survey->index, agents, now);
}

/* The finding "n" belongs to each agent whose index is a multiple of n. */
static void report_multiples(struct survey *survey, const size_t *divisors, size_t count) {
    for (size_t index = 0; index < NODE_COUNT; index++) {
        json_object *findings = json_object_new_object();
        FOR_EACH_IN(divisor, divisors, count)
            if (index % *divisor == 0)
                findings_add(findings, FINDING_UNREACHABLE_NODE, json_object_new_uint64(*divisor));
        report_findings(survey, index, findings);
    }
}

/* Asserts that no known answer is wrong. Returns the number of entries with an unknown one. */
static size_t check_memberships(json_object *summary, const struct node_index *node_index) {
    size_t uncertain_count = 0;
    FOR_EACH_ITEM(entry, summary_get_entries(summary, FINDING_UNREACHABLE_NODE)) {
        size_t divisor = (size_t)document_get_number(entry, "subject");
        assert_int_equal(document_get_number(entry, "agentCount"), (NODE_COUNT - 1) / divisor + 1);
        bool is_uncertain = false;
        for (size_t index = 0; index < NODE_COUNT; index += 7) {
            enum membership membership =
                summary_get_membership(summary, FINDING_UNREACHABLE_NODE, entry, node_index,
                                       node_index->names.items[index]);
            if (membership == MEMBERSHIP_UNKNOWN)
                is_uncertain = true;
            else
                assert_int_equal(membership, index % divisor ? MEMBERSHIP_NO : MEMBERSHIP_YES);
        }
        if (is_uncertain)
            uncertain_count++;
    }
    return uncertain_count;
}

static void test_membership_is_exact_until_the_nodes_change(void **state) {
    struct survey *survey = *state;
    static const size_t divisors[] = {1, 2, 3, 2100};
    report_multiples(survey, divisors, COUNT_OF(divisors));
    AUTO_JSON json_object *summary = build_summary(survey, START + 3 * SECOND);
    assert_int_equal(document_get_number(summary, "oldestReportSeconds"), 3);
    assert_int_equal(document_get_length(summary_get_entries(summary, FINDING_UNREACHABLE_NODE)),
                     4);
    assert_int_equal(check_memberships(summary, &survey->index), 0);

    /* Only the findings "2" and "3" depend on their bitmaps. */
    cluster_put_node(survey->cluster, "new-node", &(struct node_info){});
    AUTO(node_index_release) struct node_index new_index = node_index_build(survey->cluster);
    assert_int_equal(check_memberships(summary, &new_index), 2);
}

static void test_membership_is_unknown_beyond_the_bitmap_limit(void **state) {
    struct survey *survey = *state;
    size_t divisors[30];
    for (size_t index = 0; index < COUNT_OF(divisors); index++)
        divisors[index] = index + 2;
    report_multiples(survey, divisors, COUNT_OF(divisors));
    AUTO_JSON json_object *summary = build_summary(survey, START);
    assert_in_range(check_memberships(summary, &survey->index), 10, 20);
}

static void test_distinct_findings_are_bounded_and_displace_no_other_kind(void **state) {
    struct survey *survey = *state;
    for (size_t index = 0; index < NODE_COUNT; index++) {
        json_object *findings = json_object_new_object();
        for (size_t serial = 0; serial < 3; serial++) {
            AUTO_FREE char *subject = format_string("%zu-%0500zu", serial, index);
            findings_add_string(findings, FINDING_UNREACHABLE_NODE, subject);
        }
        findings_add_string(findings, FINDING_FALLBACK, "default/web");
        report_findings(survey, index, findings);
    }
    assert_in_range(survey->table.size, 1, FINDING_TABLE_SIZE_LIMIT + 1000);
    AUTO_JSON json_object *summary = build_summary(survey, START);
    assert_in_range(strlen(document_to_json(summary)), SUMMARY_ENTRY_SIZE_LIMIT / 2,
                    SUMMARY_ENTRY_SIZE_LIMIT + SUMMARY_BITMAP_SIZE_LIMIT + 1000);
    assert_int_equal(document_get_length(summary_get_entries(summary, FINDING_FALLBACK)), 1);
    assert_int_equal(document_get_length(summary_get_entries(summary, FINDING_TRUNCATION)), 1);
    assert_int_equal(document_get_length(summary_get_entries(summary, FINDING_UNREACHABLE_NODE)) +
                         summary_count_omitted(summary, FINDING_UNREACHABLE_NODE),
                     HASH_COUNT(survey->table.by_subject[FINDING_UNREACHABLE_NODE]));
}

static void test_long_findings_of_one_agent_displace_no_agent_state(void **state) {
    struct survey *survey = *state;
    for (enum agent_state agent_state = 0; agent_state < AGENT_STATE_COUNT; agent_state++)
        if (agent_state != AGENT_REPORTING)
            finding_table_update(&survey->table, &survey->agents[agent_state], agent_state, nullptr,
                                 START);
    json_object *findings = json_object_new_object();
    for (size_t serial = 0; serial < 10; serial++) {
        AUTO_FREE char *subject = format_string("%01000zu", serial);
        for (enum finding_kind kind = FINDING_VERSION; kind < FINDING_KIND_COUNT; kind++)
            findings_add_string(findings, kind, subject);
    }
    report_findings(survey, AGENT_REPORTING, findings);
    AUTO_JSON json_object *summary = build_summary(survey, START);
    assert_int_not_equal(summary_count_omitted(summary, FINDING_VERSION), 0);
    assert_int_equal(document_get_length(summary_get_entries(summary, FINDING_AGENT_STATE)),
                     AGENT_STATE_COUNT);
}

static void test_the_sync_age_covers_agents_that_are_not_named(void **state) {
    struct survey *survey = *state;
    for (size_t index = 0; index < NODE_COUNT; index++) {
        json_object *findings = json_object_new_object();
        findings_add_string(findings, FINDING_BEHIND, "no sync yet");
        report_findings(survey, index, findings);
    }
    survey->agents[NODE_COUNT - 1].sync_age = MINUTE;
    AUTO_JSON json_object *summary = build_summary(survey, START + SECOND);
    json_object *entry = json_object_array_get_idx(summary_get_entries(summary, FINDING_BEHIND), 0);
    assert_int_equal(document_get_number(entry, "secondsSinceSync"), 61);
}

static void test_replies_are_validated_and_compared(void **state) {
    struct survey *survey = *state;
    static const char reply[] =
        "{\"skips\": [\"a\", \"a\", null, NaN, {\"b\": [Infinity]}, [[[[1]]]]], "
        "\"ownShifts\": [{\"spec\": {\"nodes\": [\"n\"]}}], "
        "\"versions\": 1, \"states\": [\"Silent\"], \"new\": [1]}";
    assert_true(report_findings(survey, 0, json_tokener_parse(reply)));
    assert_false(report_findings(survey, 0, json_tokener_parse(reply)));
    assert_int_equal(survey->agents[0].findings.count, 4); /* state, "a", shift, truncation */

    json_object *findings = json_object_new_object();
    for (size_t serial = 0; serial < FINDING_COUNT_LIMIT + 5; serial++)
        findings_add(findings, FINDING_SKIP, json_object_new_uint64(serial));
    assert_int_equal(document_get_length(findings_get(findings, FINDING_SKIP)),
                     FINDING_COUNT_LIMIT);
    assert_string_equal(document_to_json(findings_get(findings, FINDING_TRUNCATION)),
                        "[\"skips\"]");
    assert_true(report_findings(survey, 0, findings));
}

static bool reports_zone_aware_setting(struct findings_cache *cache, const struct agent *agent,
                                       usec now) {
    struct agent_status status = agent_get_status(agent);
    struct http_reply reply = {};
    findings_report_handle_request(cache, &status, now, &reply);
    assert_int_equal(reply.status, 200);
    bool has_setting = strstr(reply.body.items, SETTING_ZONE_AWARE) != nullptr;
    RELEASE(reply.body);
    return has_setting;
}

static void test_an_agent_reuses_its_reply_until_the_cache_expires(void **state) {
    struct config config = {.node_name = "self"};
    struct agent *agent = agent_new(&config, (struct sync_listener){});
    AUTO(findings_cache_release) struct findings_cache cache = {};
    assert_false(reports_zone_aware_setting(&cache, agent, START));
    config.is_zone_aware_by_default = true;
    assert_false(reports_zone_aware_setting(&cache, agent, START + FINDINGS_CACHE_DURATION - 1));
    assert_true(reports_zone_aware_setting(&cache, agent, START + FINDINGS_CACHE_DURATION));
    agent_free(agent, AGENT_STOPS);
}

struct simulated_agent {
    struct survey_slot slot;
    usec end_time; /* of its poll */
    usec last_poll_time;
};

/* Polls for `duration`. The first `silent_count` agents time out after 1 s. Returns the longest
 * time between two polls of another agent, after its first one. */
static usec simulate_polls(size_t agent_count, size_t silent_count, bool is_busy, usec duration) {
    AUTO_FREE struct simulated_agent *agents = allocate_zeroed(agent_count, sizeof(*agents));
    VECTOR(struct simulated_agent *) timeouts = {};
    size_t finished_count = 0;
    struct survey_schedule schedule = {};
    FOR_EACH_IN(agent, agents, agent_count)
        survey_schedule_add(&schedule, &agent->slot, agent);
    usec longest_gap = 0;
    for (usec now = START; now < START + duration; now += MILLISECOND) {
        if (is_busy)
            survey_schedule_record_change(&schedule, now);
        for (; finished_count < timeouts.count && timeouts.items[finished_count]->end_time <= now;
             finished_count++)
            survey_schedule_finish_poll(&schedule, &timeouts.items[finished_count]->slot,
                                        QUEUE_SILENT, now);
        assert_in_range(timeouts.count - finished_count, 0, 160);
        struct simulated_agent *agent = survey_schedule_start_poll(&schedule, now);
        if (!agent)
            continue;
        if ((size_t)(agent - agents) < silent_count) {
            agent->end_time = now + SECOND;
            PUSH(timeouts, agent);
            continue;
        }
        if (agent->last_poll_time && now - agent->last_poll_time > longest_gap)
            longest_gap = now - agent->last_poll_time;
        agent->last_poll_time = now;
        survey_schedule_finish_poll(&schedule, &agent->slot, QUEUE_ANSWERING, now);
    }
    RELEASE(timeouts);
    return longest_gap;
}

static void test_the_rotation_follows_its_rates(void **state) {
    assert_in_range(simulate_polls(50, 0, false, MINUTE), 2 * SECOND, 2100 * MILLISECOND);
    assert_in_range(simulate_polls(NODE_COUNT, 0, false, 4 * MINUTE), 99 * SECOND, 101 * SECOND);
    assert_in_range(simulate_polls(NODE_COUNT, 0, true, MINUTE), 19 * SECOND, 21 * SECOND);
}

static void test_a_silent_zone_delays_the_others_little(void **state) {
    assert_in_range(simulate_polls(NODE_COUNT, NODE_COUNT / 3, true, 3 * MINUTE), 13 * SECOND,
                    28 * SECOND);
}

#define SURVEY_TEST(function) cmocka_unit_test_setup_teardown(function, create_survey, free_survey)

int main() {
    const struct CMUnitTest tests[] = {
        SURVEY_TEST(test_membership_is_exact_until_the_nodes_change),
        SURVEY_TEST(test_membership_is_unknown_beyond_the_bitmap_limit),
        SURVEY_TEST(test_distinct_findings_are_bounded_and_displace_no_other_kind),
        SURVEY_TEST(test_long_findings_of_one_agent_displace_no_agent_state),
        SURVEY_TEST(test_the_sync_age_covers_agents_that_are_not_named),
        SURVEY_TEST(test_replies_are_validated_and_compared),
        cmocka_unit_test(test_an_agent_reuses_its_reply_until_the_cache_expires),
        cmocka_unit_test(test_the_rotation_follows_its_rates),
        cmocka_unit_test(test_a_silent_zone_delays_the_others_little),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
