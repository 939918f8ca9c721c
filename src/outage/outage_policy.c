#include "outage/outage_policy.h"

#include "outage/agent_reports.h"
#include "outage/outage_comment.h"
#include "outage/reachability.h"

#include <sys/param.h>

constexpr struct token_bucket NODE_LIST_LIMIT = {.burst = 3, .interval = 10 * SECOND};
/* Agents mark nodes before their zone. The nodes of a silent zone wait this long for its reports.
 */
constexpr usec ZONE_REPORT_DELAY = 6 * SECOND;

/* The inputs and the outputs of one evaluation. */
struct evaluation {
    struct outage_policy *policy;
    struct observations *observations;
    usec now;
    double answering_count;
    const char *refusal; /* why no outage may begin or grow, or NULL */
    const char *warning;
    bool is_target_failing, has_target_changed;
};

static void begin_publication(struct outage_target *target, usec now) {
    if (target->is_published)
        return;
    target->is_published = true;
    target->last_report_time = now;
    hold_down_begin_exclusion(&target->hold_down, now);
}

static void end_publication(struct outage_target *target, usec now) {
    if (!target->is_published)
        return;
    target->is_published = false;
    hold_down_end_exclusion(&target->hold_down, now);
}

static void clear_target(struct evaluation *evaluation) {
    struct outage_report *report = &evaluation->policy->report;
    FOR_EACH_HASHED(zone, evaluation->observations->zones)
        end_publication(&zone->target, evaluation->now);
    FOR_EACH_HASHED(node, evaluation->observations->nodes)
        end_publication(&node->target, evaluation->now);
    free(TAKE(report->zone));
    strings_release(&report->nodes);
    report->is_degraded = false;
    evaluation->is_target_failing = false;
    evaluation->has_target_changed = true;
}

/* Runs the hold-down timer of a published target, and returns whether its outage is over. */
static bool update_recovery(struct evaluation *evaluation, struct outage_target *target,
                            bool is_healthy, bool is_ready) {
    usec now = evaluation->now;
    if (is_healthy)
        hold_down_start_timer(&target->hold_down, now, OUTAGE_HOLD_DOWN_PERIOD,
                              evaluation->policy->random_state);
    else
        hold_down_stop_timer(&target->hold_down);
    return hold_down_has_expired(&target->hold_down, now) ||
           (is_ready && now - target->last_report_time >= UNREPORTED_OUTAGE_LIMIT);
}

static bool reaches_half_of_nodes(const struct evaluation *evaluation) {
    return evaluation->answering_count > 0 &&
           2 * evaluation->answering_count >= evaluation->observations->node_count;
}

static const char *find_refusal(const struct evaluation *evaluation) {
    if (!reaches_half_of_nodes(evaluation))
        return "fewer than half of the nodes answer the controller's probes";
    unsigned failing_zone_count = 0;
    FOR_EACH_HASHED(zone, evaluation->observations->zones)
        if (*zone->target.name && zone->node_count > 0 && zone->last_answer_time &&
            reachability_count_answering(zone) == 0)
            failing_zone_count++;
    return failing_zone_count > 1 ? "more than one zone answers no probe" : nullptr;
}

static bool is_zone_failing(const struct evaluation *evaluation, const struct observed_zone *zone,
                            bool is_degraded) {
    return reachability_is_zone_silent(zone) ||
           (is_degraded && reachability_is_zone_lossy(evaluation->observations, zone));
}

static void review_published_zone(struct evaluation *evaluation) {
    const struct outage_report *report = &evaluation->policy->report;
    struct observed_zone *zone = observations_find_zone(evaluation->observations, report->zone);
    if (!zone || evaluation->now >= zone->retirement_time) {
        clear_target(evaluation);
        return;
    }
    evaluation->is_target_failing = is_zone_failing(evaluation, zone, report->is_degraded);
    bool is_healthy = !evaluation->is_target_failing && reachability_count_answering(zone) > 0;
    if (update_recovery(evaluation, &zone->target, is_healthy, zone->retirement_time == NEVER))
        clear_target(evaluation);
}

static void publish_zone(struct evaluation *evaluation, struct observed_zone *zone,
                         bool is_degraded) {
    struct outage_report *report = &evaluation->policy->report;
    if (!zone->target.is_published)
        clear_target(evaluation);
    begin_publication(&zone->target, evaluation->now);
    replace_string(&report->zone, copy_string(zone->target.name));
    report->is_degraded = is_degraded;
    replace_string(&report->comment,
                   outage_comment_describe_zone(zone, is_degraded, evaluation->now));
    evaluation->is_target_failing = true;
    evaluation->has_target_changed = true;
}

/* A zone replaces published nodes, and a published zone that is recovering or only degraded. */
static void evaluate_zone(struct evaluation *evaluation, struct observed_zone *zone) {
    const struct outage_report *report = &evaluation->policy->report;
    usec now = evaluation->now;
    bool is_degraded = agent_reports_have_degradation(&zone->target, now);
    if (agent_reports_count(&zone->target, now) < REQUIRED_REPORTER_COUNT ||
        now >= zone->retirement_time || !is_zone_failing(evaluation, zone, is_degraded))
        return;
    bool is_more_severe = report->is_degraded && !is_degraded;
    if (report->zone && evaluation->is_target_failing && !is_more_severe)
        return;
    if (evaluation->refusal)
        evaluation->warning = evaluation->refusal;
    else
        publish_zone(evaluation, zone, is_degraded);
}

static bool is_node_confirmed(const struct observed_node *node, usec now) {
    if (!reachability_is_node_silent(node) || !observed_node_is_ready(node))
        return false;
    if (reachability_count_answering(node->zone) == 0 &&
        now - node->zone->last_answer_time < ZONE_REPORT_DELAY)
        return false;
    AUTO(strings_release) string_vector reporters = {};
    agent_reports_list_node_reporters(node, now, &reporters);
    return reporters.count >= REQUIRED_REPORTER_COUNT;
}

static void publish_nodes(struct evaluation *evaluation, const observed_node_vector *nodes) {
    struct outage_report *report = &evaluation->policy->report;
    strings_release(&report->nodes);
    FOR_EACH(node, *nodes) {
        begin_publication(&(*node)->target, evaluation->now);
        PUSH(report->nodes, copy_string((*node)->target.name));
    }
    strings_sort(&report->nodes);
    replace_string(&report->comment,
                   outage_comment_describe_nodes(evaluation->observations, nodes, evaluation->now));
    evaluation->has_target_changed = true;
}

/* The nodes of the next list. */
struct node_selection {
    observed_node_vector retained, added, removed;
};

static void release_selection(struct node_selection *selection) {
    RELEASE(selection->retained);
    RELEASE(selection->added);
    RELEASE(selection->removed);
}

static void select_nodes(struct evaluation *evaluation, struct node_selection *selection) {
    usec now = evaluation->now;
    FOR_EACH_HASHED(node, evaluation->observations->nodes) {
        if (!node->target.is_published) {
            if (is_node_confirmed(node, now))
                PUSH(selection->added, node);
            continue;
        }
        bool is_over =
            update_recovery(evaluation, &node->target, reachability_is_node_answering(node),
                            observed_node_is_ready(node));
        if (is_over || observed_node_is_retired(node, now)) {
            PUSH(selection->removed, node);
            continue;
        }
        PUSH(selection->retained, node);
        if (reachability_is_node_silent(node))
            evaluation->is_target_failing = true;
    }
}

static void evaluate_nodes(struct evaluation *evaluation) {
    struct outage_policy *policy = evaluation->policy;
    AUTO(release_selection) struct node_selection selection = {};
    select_nodes(evaluation, &selection);
    unsigned node_count = evaluation->observations->node_count;
    /* Reports arrive one by one, so the nodes that only the controller finds failing count too. */
    double failing_count = MAX(node_count - evaluation->answering_count,
                               (double)(selection.retained.count + selection.added.count));
    const char *refusal = evaluation->refusal;
    if (!refusal && 3 * failing_count > node_count)
        refusal = "more than a third of the nodes answer no probe";
    if (refusal && selection.added.count) {
        evaluation->warning = refusal;
        selection.added.count = 0;
    }
    if (!selection.added.count &&
        (!selection.retained.count || 3 * selection.retained.count > node_count)) {
        if (policy->report.nodes.count)
            clear_target(evaluation);
        return;
    }
    bool is_unchanged =
        !selection.added.count && selection.retained.count == policy->report.nodes.count;
    if (is_unchanged || !token_bucket_take(&policy->node_list_limit, evaluation->now))
        return;
    FOR_EACH(node, selection.removed)
        end_publication(&(*node)->target, evaluation->now);
    FOR_EACH(node, selection.added) {
        PUSH(selection.retained, *node);
        evaluation->is_target_failing = true;
    }
    publish_nodes(evaluation, &selection.retained);
}

static enum outage_state compute_state(const struct evaluation *evaluation) {
    const struct outage_report *report = &evaluation->policy->report;
    if (!report->zone && !report->nodes.count)
        return OUTAGE_NONE;
    if (!reaches_half_of_nodes(evaluation))
        return OUTAGE_UNVERIFIED;
    return evaluation->is_target_failing ? OUTAGE_ACTIVE : OUTAGE_RECOVERING;
}

bool outage_policy_evaluate(struct outage_policy *policy, struct observations *observations,
                            usec now) {
    struct outage_report *report = &policy->report;
    struct evaluation evaluation = {.policy = policy,
                                    .observations = observations,
                                    .now = now,
                                    .answering_count =
                                        reachability_estimate_answering(observations)};
    evaluation.refusal = find_refusal(&evaluation);
    if (report->zone)
        review_published_zone(&evaluation);
    FOR_EACH_HASHED(zone, observations->zones)
        evaluate_zone(&evaluation, zone);
    if (!report->zone)
        evaluate_nodes(&evaluation);
    assert(!report->zone || !report->nodes.count);

    enum outage_state previous_state = report->state;
    report->state = compute_state(&evaluation);
    report->warning = evaluation.warning;
    return evaluation.has_target_changed || report->state != previous_state;
}

void outage_policy_init(struct outage_policy *policy, struct observations *observations,
                        const struct shift *published_shift, unsigned short seed, usec now) {
    *policy =
        (struct outage_policy){.node_list_limit = NODE_LIST_LIMIT, .random_state = {0, 0, seed}};
    if (!published_shift)
        return;
    struct outage_report *report = &policy->report;
    report->state = OUTAGE_UNVERIFIED;
    report->comment = copy_string(published_shift->comment);
    if (published_shift->zone) {
        report->zone = copy_string(published_shift->zone->name);
        report->is_degraded = published_shift->min_remaining_percent > 0;
        struct observed_zone *zone = observations_find_zone(observations, report->zone);
        if (zone)
            begin_publication(&zone->target, now);
    }
    shift_node_names(published_shift, &report->nodes);
    FOR_EACH(name, report->nodes) {
        struct observed_node *node = observations_find_node(observations, *name);
        if (node)
            begin_publication(&node->target, now);
    }
}

void outage_policy_release(struct outage_policy *policy) {
    free(policy->report.zone);
    strings_release(&policy->report.nodes);
    free(policy->report.comment);
}
