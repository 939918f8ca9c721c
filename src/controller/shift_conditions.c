#include "controller/shift_conditions.h"

#include "controller/conditions.h"
#include "controller/cordon_plan.h"

#include <inttypes.h>

#define REASON_NO_MATCHING_NODES "NoMatchingNodes"
#define REASON_PARTIAL_SHIFT "PartialShift"

constexpr size_t DISPLAYED_NAME_LIMIT = 10;

/* What a check returns if it finds no obstacle. It owns no message. */
static const struct condition PASSED = {.is_true = true};

typedef struct condition progress_check(const struct controller_model *model,
                                        const struct shift_progress *progress);

static struct condition check_zone(const struct cluster *cluster, const struct zone *zone) {
    FOR_EACH_OBJECT(node, node, cluster, KIND_NODE)
        if (node->is_listed && node->info.zone == zone)
            return PASSED;
    /* Endpoints can be in a zone that has no Node. */
    AUTO(strings_release) string_vector zones = {};
    cluster_list_zones_and_nodes(cluster, &zones, nullptr);
    if (strings_contain(&zones, zone->name))
        return PASSED;
    AUTO_FREE char *names = strings_abbreviate(&zones, DISPLAYED_NAME_LIMIT);
    return condition_make_false(REASON_NO_MATCHING_NODES,
                                "No Node is in zone \"%s\". The zones are: %s.", zone->name,
                                string_or_default(names, "none"));
}

static struct condition check_node_names(const struct shift *shift) {
    AUTO(strings_release) string_vector unknown_names = {};
    FOR_EACH(node, shift->nodes)
        if (!(*node)->is_listed)
            PUSH(unknown_names, copy_string((*node)->object.key));
    if (!unknown_names.count)
        return PASSED;
    strings_sort(&unknown_names);
    AUTO_FREE char *names = strings_abbreviate(&unknown_names, DISPLAYED_NAME_LIMIT);
    return condition_make_false(REASON_NO_MATCHING_NODES,
                                "spec.nodes has names that no Node has: %s.", names);
}

static struct condition check_selector(const struct controller_model *model,
                                       const struct shift *shift) {
    const struct selector_match *match =
        selector_matches_find(&model->selector_matches, shift->node_selector);
    if (!match)
        return condition_make_false(REASON_NODES_PENDING,
                                    "spec.nodeSelector has not been evaluated yet.");
    if (match->is_invalid)
        return condition_make_false("InvalidSelector",
                                    "The API server rejects spec.nodeSelector \"%s\". A valid one "
                                    "is like pool=blue or 'pool in (a,b),!gpu'.",
                                    shift->node_selector);
    if (!match->node_names.count)
        return condition_make_false(REASON_NO_MATCHING_NODES,
                                    "No Node matches spec.nodeSelector \"%s\".",
                                    shift->node_selector);
    if (!shift_has_node_names(shift, &match->node_names))
        return condition_make_false(REASON_NODES_PENDING,
                                    "The Nodes that match spec.nodeSelector have changed.");
    return PASSED;
}

static struct condition check_target(const struct controller_model *model,
                                     const struct shift_progress *progress) {
    const struct shift *shift = progress->shift;
    if (shift->zone)
        return check_zone(model->cluster, shift->zone);
    if (string_is_empty(shift->node_selector))
        return check_node_names(shift);
    return check_selector(model, shift);
}

static struct condition check_confirmations(const struct controller_model *model,
                                            const struct shift_progress *progress) {
    const struct confirmations *nodes = progress->confirmations;
    if (nodes->outdated_count)
        return condition_make_false(
            REASON_OUTDATED_AGENTS,
            "%u %s an agent that applies a partial shift in full. See status.unconfirmedNodes.",
            nodes->outdated_count, select_plural(nodes->outdated_count, "node runs", "nodes run"));
    if (nodes->pending_count)
        return condition_make_false(
            REASON_NODES_PENDING,
            "%u of %u nodes %s not confirmed the shift. See status.unconfirmedNodes.",
            nodes->pending_count, nodes->total_count,
            select_plural(nodes->pending_count, "has", "have"));
    if (nodes->exempt_count == nodes->total_count)
        return condition_make_false(REASON_NODES_PENDING,
                                    "No node answers. See status.unconfirmedNodes.");
    return PASSED;
}

static struct condition check_slices(const struct controller_model *model,
                                     const struct shift_progress *progress) {
    const struct shift_coverage *coverage = progress->coverage;
    enum marking_state state = model->marking->state;
    if (shift_is_partial(progress->shift))
        return PASSED;
    /* Without the right to list slices, `blocked_slices` cannot be known. */
    if (state == MARKING_FORBIDDEN)
        return condition_make_false(REASON_SLICES_FORBIDDEN,
                                    "The controller may not read or mark EndpointSlices. Apply "
                                    "deploy/controller-rbac.yaml.");
    if (coverage->blocked_slices)
        return condition_make_false(
            REASON_SLICE_POLICY_MISSING, "%u %s cannot be marked. Apply deploy/slice-policy.yaml.",
            coverage->blocked_slices,
            select_plural(coverage->blocked_slices, "EndpointSlice", "EndpointSlices"));
    if (state == MARKING_STARTING)
        return condition_make_false(REASON_SLICES_PENDING,
                                    "The EndpointSlices to mark are not known yet.");
    if (coverage->pending_slices)
        return condition_make_false(
            REASON_SLICES_PENDING, "%u %s not marked yet.", coverage->pending_slices,
            select_plural(coverage->pending_slices, "EndpointSlice is", "EndpointSlices are"));
    return PASSED;
}

static struct condition check_other_proxies(const struct controller_model *model,
                                            const struct shift_progress *progress) {
    uint32_t node_count = progress->confirmations->other_proxy_count;
    const struct marking_report *marking = model->marking;
    if (node_count && shift_is_partial(progress->shift))
        return condition_make_false(
            REASON_OTHER_PROXY, "%u %s another proxy, which does not follow a partial shift.",
            node_count, select_plural(node_count, "node runs", "nodes run"));
    if (!node_count || (marking->state == MARKING_EFFECTIVE && marking->all_services_reason))
        return PASSED;
    return condition_make_false(
        REASON_OTHER_PROXY,
        "%u %s another proxy, which follows a shift only if all Services are marked. That needs "
        "deploy/slice-policy.yaml and --slice-scope=all.",
        node_count, select_plural(node_count, "node runs", "nodes run"));
}

static struct condition evaluate_applied(const struct controller_model *model,
                                         const struct shift_progress *progress) {
    static progress_check *const checks[] = {check_target, check_confirmations, check_slices,
                                             check_other_proxies};
    FOR_EACH_IN(check, checks, COUNT_OF(checks)) {
        struct condition result = (*check)(model, progress);
        if (!result.is_true)
            return result;
    }
    const struct confirmations *nodes = progress->confirmations;
    return condition_make_true(REASON_CONFIRMED,
                               "Nodes: %u confirmed, %u following the EndpointSlices, %u exempt. "
                               "EndpointSlices: %u marked.",
                               nodes->confirmed_count, nodes->other_proxy_count,
                               nodes->exempt_count, progress->coverage->marked_slices);
}

static struct condition evaluate_covered(const struct controller_model *model,
                                         const struct shift_progress *progress,
                                         const struct condition *applied) {
    uint32_t service_count = progress->coverage->uncovered_count;
    if (shift_is_partial(progress->shift))
        return condition_make_false(REASON_PARTIAL_SHIFT,
                                    "Ingress controllers, headless DNS and other readers of "
                                    "EndpointSlices do not follow a partial shift.");
    if (model->marking->state == MARKING_DISABLED)
        return condition_make_false("MarkingDisabled",
                                    "With --slice-scope=none, ingress controllers, headless DNS "
                                    "and other readers of EndpointSlices ignore the shift.");
    if (!applied->is_true)
        return condition_make_false(applied->reason, "The shift is not fully applied.");
    if (service_count)
        return condition_make_false(
            "UncoveredServices", "%u %s endpoints in the target. See status.uncoveredServices.",
            service_count, select_plural(service_count, "Service keeps", "Services keep"));
    return condition_make_true("AllServicesCovered",
                               "No known path sends new connections to the target.");
}

static struct condition describe_remaining_connections(const struct shift *shift, int64_t count) {
    const char *subject = select_plural((size_t)count, "connection remains", "connections remain");
    if (shift->drain != NEVER)
        return condition_make_false(REASON_CONNECTIONS_REMAIN,
                                    "%" PRId64 " %s. The deadline of the drain is %s.", count,
                                    subject, duration_to_string(shift->drain).text);
    return condition_make_false(REASON_CONNECTIONS_REMAIN,
                                "%" PRId64 " %s. For a reset, set spec.drainSeconds or run: "
                                "zoneproxy shift extend %s --drain 30s",
                                count, subject, shift->object.key);
}

static struct condition evaluate_drained(const struct controller_model *model,
                                         const struct shift_progress *progress) {
    if (shift_is_partial(progress->shift))
        return condition_make_false(REASON_PARTIAL_SHIFT,
                                    "A partial shift neither counts nor ends connections.");
    struct condition target = check_target(model, progress);
    if (!target.is_true)
        return target;
    const struct confirmations *nodes = progress->confirmations;
    if (nodes->connection_count)
        return describe_remaining_connections(progress->shift, nodes->connection_count);
    /* Agents count a direct connection only once its endpoint is marked. */
    struct condition slices = check_slices(model, progress);
    if (!slices.is_true)
        return slices;
    if (nodes->other_proxy_count && !nodes->uncounted_count && !nodes->pending_count)
        return condition_make_false(
            REASON_OTHER_PROXY, "%u %s another proxy, which cannot drain or count connections.",
            nodes->other_proxy_count,
            select_plural(nodes->other_proxy_count, "node runs", "nodes run"));
    if (!confirmations_have_all_connections(nodes))
        return condition_make_false("NotCounted", "Not every node has counted its connections.");
    return condition_make_true("NoConnections", "No established connection remains.");
}

static struct condition evaluate_cordoned(const struct controller_model *model,
                                          const struct shift_progress *progress) {
    struct condition target = check_target(model, progress);
    if (!target.is_true)
        return target;
    AUTO(cordon_plan_release)
    cordon_plan plan = cordon_plan_build(model->cluster, &model->active_shifts);
    if (!cordon_plan_contains(&plan, progress->shift))
        return condition_make_false(
            REASON_LAST_SCHEDULABLE_NODES,
            "The target is not cordoned, because no schedulable node would remain.");
    uint32_t pending_count = 0;
    FOR_EACH_OBJECT(node, node, model->cluster, KIND_NODE)
        if (node->is_listed && shift_covers(progress->shift, node, node->info.zone) &&
            !node->info.unschedulable && !node->info.tainted_by_us)
            pending_count++;
    if (pending_count)
        return condition_make_false("CordonsPending", "%u %s not cordoned yet.", pending_count,
                                    select_plural(pending_count, "node is", "nodes are"));
    return condition_make_true("NodesCordoned", "Every node of the target is cordoned.");
}

void append_active_conditions(json_object *status, const struct controller_model *model,
                              const struct shift_progress *progress) {
    const struct shift *shift = progress->shift;
    AUTO(condition_release) struct condition applied = evaluate_applied(model, progress);
    AUTO(condition_release) struct condition covered = evaluate_covered(model, progress, &applied);
    AUTO(condition_release) struct condition drained = evaluate_drained(model, progress);
    conditions_append(status, shift, CONDITION_APPLIED, &applied, model->now);
    conditions_append(status, shift, CONDITION_COVERED, &covered, model->now);
    conditions_append(status, shift, CONDITION_DRAINED, &drained, model->now);
    if (shift->cordon) {
        AUTO(condition_release) struct condition cordoned = evaluate_cordoned(model, progress);
        conditions_append(status, shift, CONDITION_CORDONED, &cordoned, model->now);
    }
}

static struct condition describe_inactive_shift(const struct shift *shift, enum shift_state state) {
    const char *reason = shift_state_to_string(state);
    if (state == SHIFT_OVERRIDDEN)
        return condition_make_false(reason, "A shift of higher precedence overrides this one.");
    if (state == SHIFT_EXPIRED)
        return condition_make_false(reason, "The shift expired at %s.",
                                    timestamp_to_string(shift->expires).text);
    return condition_make_false(reason, "Traffic returns to the target until %s.",
                                timestamp_to_string(shift->expires + shift->return_window).text);
}

void append_inactive_conditions(json_object *status, const struct controller_model *model,
                                const struct shift *shift) {
    static const char *const types[] = {CONDITION_APPLIED, CONDITION_COVERED, CONDITION_DRAINED};
    enum shift_state state = shift_get_state(&model->active_shifts, shift, model->now);
    assert(state != SHIFT_APPLIED);
    AUTO(condition_release) struct condition condition = describe_inactive_shift(shift, state);
    FOR_EACH_IN(type, types, COUNT_OF(types))
        conditions_append(status, shift, *type, &condition, model->now);
    if (shift->cordon)
        conditions_append(status, shift, CONDITION_CORDONED, &condition, model->now);
}
