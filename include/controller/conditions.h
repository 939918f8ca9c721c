/* The metav1.Condition entries in the status of a ZoneShift or a NodePoolDrain. */
#pragma once

#include "base/document.h"
#include "cluster/objects.h"

#define CONDITION_APPLIED "Applied"
#define CONDITION_COVERED "Covered"
#define CONDITION_DRAINED "Drained"
#define CONDITION_CORDONED "Cordoned"

/* The reasons that other files than shift_conditions.c act on. */
#define REASON_CONFIRMED "Confirmed"
#define REASON_NODES_PENDING "NodesPending"
#define REASON_OUTDATED_AGENTS "OutdatedAgents"
#define REASON_SLICES_PENDING "SlicesPending"
#define REASON_SLICES_FORBIDDEN "SlicesForbidden"
#define REASON_SLICE_POLICY_MISSING "SlicePolicyMissing"
#define REASON_OTHER_PROXY "OtherProxy"
#define REASON_CONNECTIONS_REMAIN "ConnectionsRemain"
#define REASON_LAST_SCHEDULABLE_NODES "LastSchedulableNodes"

struct condition {
    bool is_true;
    const char *reason;
    char *message;
};

PRINTF_LIKE(2) struct condition condition_make_true(const char *reason, const char *format, ...);
PRINTF_LIKE(2) struct condition condition_make_false(const char *reason, const char *format, ...);
void condition_release(struct condition *condition);

/* False under a CRD that predates the conditions, which prunes them, `status.nodes` and the other
 * fields that came with them. The current CRD defaults `status.conditions` to an empty list, and
 * the API server applies defaults to each object that it reads, so this needs no write. */
bool shift_has_current_schema(const struct shift *shift);

/* The entry of `status` with that `type`, or NULL. */
json_object *conditions_find(json_object *status, const char *type);
/* Each accepts NULL. */
bool condition_entry_is_true(json_object *entry);
bool condition_entry_has_reason(json_object *entry, const char *reason);
/* Appends `condition` to `status`. It keeps the lastTransitionTime of `stored_status`, unless the
 * condition's status differs from the one there. */
void conditions_append_entry(json_object *status, json_object *stored_status, int64_t generation,
                             const char *type, const struct condition *condition, usec now);
/* The same for the status of `shift`. */
void conditions_append(json_object *status, const struct shift *shift, const char *type,
                       const struct condition *condition, usec now);
/* Whether two statuses agree in their conditions, apart from messages and times. */
bool conditions_are_equivalent(json_object *left_status, json_object *right_status);
