#include "controller/pool_guards.h"

#include "cluster/schedulable.h"
#include "controller/connect_trend.h"
#include "controller/pool_shifts.h"
#include "pool/forecast.h"

static void check_selector(const struct pool_model *model, const struct pool_drain *drain,
                           struct blocker *blocker) {
    const char *selector = drain->spec.node_selector;
    const struct selector_match *match =
        selector_matches_find(&model->base->selector_matches, selector);
    if (match->is_invalid)
        blocker_raise(blocker, BLOCKER_INVALID_SELECTOR,
                      "The API server rejects spec.nodeSelector \"%s\".", selector);
    /* The nodes of a drain in progress may all have been deleted. */
    if (!match->node_names.count && !pool_drain_is_in_progress(drain))
        blocker_raise(blocker, BLOCKER_NO_MATCHING_NODES, "No Node matches \"%s\".", selector);
    if (!cluster_has_schedulable_node_besides(model->base->cluster, &match->node_names))
        blocker_raise(blocker, BLOCKER_NO_REMAINING_NODES,
                      "No Ready, schedulable node remains besides those that match \"%s\".",
                      selector);
}

static void check_other_shifts(const struct pool_model *model, const struct pool_drain *drain,
                               struct blocker *blocker) {
    FOR_EACH(active, model->base->active_shifts) {
        if (!shift_blocks_pool_drain(active->shift, pool_model_get_nodes(model, drain)))
            continue;
        AUTO_FREE char *target = shift_target_to_string(active->shift);
        blocker_raise(blocker, BLOCKER_ZONE_SHIFT, "The ZoneShift %s moves traffic off %s.",
                      active->name, target);
    }
}

/* A report from before `shift` was created is of an earlier one with the same name. */
static bool has_outdated_report(const struct pool_model *model, const struct shift *shift) {
    usec creation_time = pool_shift_get_creation_time(model, shift) + SECOND;
    FOR_EACH_HASHED(report, model->base->agent_reports)
        if (report->poll_time < creation_time &&
            agent_report_find_connects(report, shift->object.key))
            return true;
    return false;
}

static void check_traffic(const struct pool_model *model, const struct pool_drain *drain,
                          struct blocker *blocker) {
    AUTO_FREE char *name = pool_drain_build_shift_name(drain->object.key);
    const struct shift *shift = pool_shift_find(model->base->cluster, drain, ROLE_POOL);
    if (!shift && drain->status.traffic_percent)
        blocker_raise(blocker, BLOCKER_SHIFT_CANCELLED, "The ZoneShift %s has been deleted.", name);
    if (!shift || !pool_shift_get_percent(drain) || has_outdated_report(model, shift))
        return;
    AUTO_FREE char *failure = connect_trend_describe_failure(model->base->agent_reports, name,
                                                             drain->spec.failed_connects_percent);
    if (failure)
        blocker_raise(blocker, BLOCKER_FAILED_CONNECTS, "Connects fail: %s.", failure);
}

void pool_guards_check(const struct pool_model *model, const struct pool_drain *drain,
                       const struct pool_drain *active, struct blocker *blocker) {
    if (active && active != drain)
        blocker_raise(blocker, BLOCKER_ANOTHER_DRAIN, "The drain %s has not finished.",
                      active->object.key);
    check_selector(model, drain, blocker);
    check_other_shifts(model, drain, blocker);
    check_traffic(model, drain, blocker);
    if (!model->workloads)
        blocker_raise(blocker, BLOCKER_LISTS_PENDING,
                      "The controller has no current list of %s yet.", model->pending_list);
}
