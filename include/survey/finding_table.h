/* The findings of all agents. Each distinct one is stored once. */
#pragma once

#include "base/clock.h"
#include "survey/findings.h"

/* Of the table's entries. Further findings are recorded as a FINDING_TRUNCATION. */
constexpr size_t FINDING_TABLE_SIZE_LIMIT = 4 << 20;

struct finding {
    enum finding_kind kind;
    uint32_t agent_count;
    UT_hash_handle hh;
    char subject[]; /* compact JSON */
};

/* All zero is valid. */
struct finding_table {
    struct finding *by_subject[FINDING_KIND_COUNT];
    size_t size; /* in bytes */
};

/* What one node's agent last reported. All zero before finding_table_update(). */
struct agent_findings {
    VECTOR(struct finding *) findings; /* sorted by pointer */
    enum agent_state state;
    usec report_time; /* monotonic */
    usec sync_age;    /* at `report_time`; negative before the agent's first sync */
};

/* Replaces the findings of `agent`. `reply` is that of FINDINGS_PATH, and NULL unless `state` is
 * AGENT_REPORTING. Returns whether they have changed. */
bool finding_table_update(struct finding_table *table, struct agent_findings *agent,
                          enum agent_state state, json_object *reply, usec now);
void finding_table_remove(struct finding_table *table, struct agent_findings *agent);
bool agent_has_finding(const struct agent_findings *agent, const struct finding *finding);
