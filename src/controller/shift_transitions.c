#include "controller/shift_transitions.h"

#include "controller/conditions.h"
#include "routing/shifts.h"

/* How one reason of the condition Applied is reported. */
struct reason_policy {
    const char *condition_reason, *event_reason;
    bool is_warning;
    usec
        delay; /* for which the reason must last, because each new generation passes through some */
};

static const struct reason_policy reason_policies[] = {
    {.condition_reason = REASON_CONFIRMED, .event_reason = "Applied"},
    {.condition_reason = "Outranked", .event_reason = "Outranked"},
    {.condition_reason = "Returning", .event_reason = "Returning"},
    {.condition_reason = "Expired", .event_reason = "Expired"},
    {.condition_reason = REASON_NODES_PENDING,
     .event_reason = "NotApplied",
     .is_warning = true,
     .delay = 30 * SECOND},
    {.condition_reason = REASON_SLICES_PENDING,
     .event_reason = "NotApplied",
     .is_warning = true,
     .delay = 10 * MINUTE},
};
static const struct reason_policy default_policy = {
    .event_reason = "NotApplied", .is_warning = true, .delay = 2 * SECOND};

struct tracked_shift {
    char *uid, *name, *version;
    usec expires;
    char *reason; /* of the condition Applied */
    usec reason_since;
    char *reported_reason;
    bool is_drain_reported, is_cordon_refusal_reported;
    UT_hash_handle hh;
};

static const struct reason_policy *find_policy(const char *condition_reason) {
    FOR_EACH_IN(policy, reason_policies, COUNT_OF(reason_policies))
        if (strings_equal(policy->condition_reason, condition_reason))
            return policy;
    return &default_policy;
}

/* Completes `event` with its object and subject. */
static void emit_event(const struct transition_tracker *tracker,
                       const struct tracked_shift *tracked, struct event event) {
    if (!tracker->has_baseline)
        return;
    AUTO_FREE char *subject = format_string("%s %s", tracked->uid, tracked->version);
    event.object =
        (struct event_object){.kind = KIND_SHIFT, .name = tracked->name, .uid = tracked->uid};
    event.subject = subject;
    tracker->emit(tracker->context, &event);
}

static void record_reason(const struct transition_tracker *tracker, struct tracked_shift *tracked,
                          json_object *applied, usec now) {
    const char *reason = document_get_string(applied, "reason");
    if (strings_equal(reason, tracked->reason))
        return;
    replace_string(&tracked->reason, copy_string(reason));
    tracked->reason_since = now;
    /* A new leader must know whether the delay had passed for its predecessor. */
    const char *transition_time = document_get_string(applied, "lastTransitionTime");
    if (!tracker->has_baseline && transition_time)
        timestamp_parse(transition_time, &tracked->reason_since);
}

static void track_applied(const struct transition_tracker *tracker, struct tracked_shift *tracked,
                          const struct shift *shift, usec now) {
    json_object *applied = conditions_find(shift->status, CONDITION_APPLIED);
    record_reason(tracker, tracked, applied, now);
    const struct reason_policy *policy = find_policy(tracked->reason);
    if (!applied || strings_equal(tracked->reason, tracked->reported_reason))
        return;
    if (policy->delay && now - tracked->reason_since < policy->delay)
        return;
    replace_string(&tracked->reported_reason, copy_string(tracked->reason));
    AUTO_FREE char *message = format_string(
        "%s%s%s", policy->is_warning ? tracked->reason : "", policy->is_warning ? ": " : "",
        string_or_default(document_get_string(applied, "message"), ""));
    emit_event(tracker, tracked,
               (struct event){.reason = policy->event_reason,
                              .is_warning = policy->is_warning,
                              .message = message});
}

static void track_drained(const struct transition_tracker *tracker, struct tracked_shift *tracked,
                          const struct shift *shift) {
    json_object *drained = conditions_find(shift->status, CONDITION_DRAINED);
    if (condition_entry_has_reason(drained, REASON_CONNECTIONS_REMAIN) || shift_is_partial(shift))
        tracked->is_drain_reported = false;
    if (!condition_entry_is_true(drained) || tracked->is_drain_reported)
        return;
    tracked->is_drain_reported = true;
    emit_event(
        tracker, tracked,
        (struct event){.reason = "Drained", .message = document_get_string(drained, "message")});
}

static void track_cordoned(const struct transition_tracker *tracker, struct tracked_shift *tracked,
                           const struct shift *shift) {
    json_object *cordoned = conditions_find(shift->status, CONDITION_CORDONED);
    if (condition_entry_is_true(cordoned))
        tracked->is_cordon_refusal_reported = false;
    if (!condition_entry_has_reason(cordoned, REASON_LAST_SCHEDULABLE_NODES) ||
        tracked->is_cordon_refusal_reported)
        return;
    tracked->is_cordon_refusal_reported = true;
    emit_event(tracker, tracked,
               (struct event){.reason = "NotCordoned",
                              .is_warning = true,
                              .message = document_get_string(cordoned, "message")});
}

static struct tracked_shift *ensure_tracked_shift(struct transition_tracker *tracker,
                                                  const struct shift *shift) {
    struct tracked_shift *tracked;
    HASH_FIND_STR(tracker->by_uid, shift->uid, tracked);
    if (!tracked) {
        tracked = NEW(struct tracked_shift);
        tracked->uid = copy_string(shift->uid);
        tracked->name = copy_string(shift->object.key);
        HASH_ADD_STR(tracker->by_uid, uid, tracked);
    }
    replace_string(&tracked->version, copy_string(shift->version));
    tracked->expires = shift->expires;
    return tracked;
}

static void remove_tracked_shift(struct transition_tracker *tracker,
                                 struct tracked_shift *tracked) {
    UNHASH(tracker->by_uid, tracked);
    free(tracked->uid);
    free(tracked->name);
    free(tracked->version);
    free(tracked->reason);
    free(tracked->reported_reason);
    free(tracked);
}

static void remove_deleted_shifts(struct transition_tracker *tracker, const struct cluster *cluster,
                                  usec now) {
    FOR_EACH_HASHED(tracked, tracker->by_uid) {
        const struct shift *shift = cluster_find(cluster, KIND_SHIFT, tracked->name);
        if (shift && strings_equal(shift->uid, tracked->uid))
            continue;
        if (tracked->expires > now)
            emit_event(tracker, tracked,
                       (struct event){.reason = "Cancelled",
                                      .message = "The shift was deleted before it expired."});
        remove_tracked_shift(tracker, tracked);
    }
}

void transition_tracker_update(struct transition_tracker *tracker, const struct cluster *cluster,
                               usec now) {
    remove_deleted_shifts(tracker, cluster, now);
    FOR_EACH_OBJECT(shift, shift, cluster, KIND_SHIFT) {
        /* The RBAC rules that came with the previous CRD allow no Events. */
        if (!shift_has_current_schema(shift))
            continue;
        struct tracked_shift *tracked = ensure_tracked_shift(tracker, shift);
        track_applied(tracker, tracked, shift, now);
        track_drained(tracker, tracked, shift);
        track_cordoned(tracker, tracked, shift);
    }
    tracker->has_baseline = true;
}

void transition_tracker_release(struct transition_tracker *tracker) {
    FOR_EACH_HASHED(tracked, tracker->by_uid)
        remove_tracked_shift(tracker, tracked);
}
