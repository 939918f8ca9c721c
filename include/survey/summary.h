/* The summary of all agents' findings that the controller publishes. It is a JSON object:
 *
 *   reportingCount       the agents in the state AGENT_REPORTING
 *   oldestReportSeconds  the age of the oldest of their replies
 *   nodeDigest           of the node_index that the bitmaps refer to
 *   findings             for each kind, entries with the most frequent first
 *   omitted              for each kind, the number of findings beyond the size limit
 *
 * An entry has its `subject`, the `agentCount` and the first `agents`, and a FINDING_BEHIND the
 * largest `secondsSinceSync`. It has a `bitmap` of all its agents if that is needed and fits. */
#pragma once

#include "survey/finding_table.h"
#include "survey/node_index.h"

/* On the controller's Lease, which no agent reads. */
#define SUMMARY_ANNOTATION "zoneproxy.io/findings"

/* In bytes. The API server allows 256 KiB for all annotations of the Lease. */
constexpr size_t SUMMARY_ENTRY_SIZE_LIMIT = 32 << 10;
constexpr size_t SUMMARY_BITMAP_SIZE_LIMIT = 16 << 10;

/* `agents` has an element for each name of `index`, which is NULL for a node that is not polled. */
json_object *summary_build(const struct finding_table *table, const struct node_index *index,
                           const struct agent_findings *const *agents, usec now);

enum membership { MEMBERSHIP_NO, MEMBERSHIP_YES, MEMBERSHIP_UNKNOWN };

/* Whether the node `name` of `index` is among the agents of `entry`. Unless that is a
 * FINDING_AGENT_STATE, the node's state must be AGENT_REPORTING. */
enum membership summary_get_membership(json_object *summary, enum finding_kind kind,
                                       json_object *entry, const struct node_index *index,
                                       const char *name);
/* The list of entries, or NULL. */
json_object *summary_get_entries(json_object *summary, enum finding_kind kind);
size_t summary_count_omitted(json_object *summary, enum finding_kind kind);
