#include "controller/pool_shifts.h"

#include "controller/conditions.h"
#include "controller/confirmations.h"
#include "controller/reconciler.h"

#include <sys/param.h>

/* A larger pool is named only by status.nodes, because every agent receives each write whole. */
constexpr unsigned SPEC_NODE_LIMIT = POOL_BATCH_SIZE_LIMIT;

struct desired_shift {
    char *name;
    unsigned percent;     /* 0 if the shift should not exist */
    const char *selector; /* NULL for a batch */
    string_vector nodes;
    usec drain_idle, rebalance; /* as in struct shift */
};

static char *build_name(const struct pool_drain *drain, enum pool_shift_role role) {
    return role == ROLE_POOL ? pool_drain_build_shift_name(drain->object.key)
                             : pool_drain_build_batch_shift_name(drain->object.key);
}

static bool is_pool_drain_shift(const struct shift *shift) {
    return strings_equal(shift->source, POOL_DRAIN_SOURCE);
}

const struct shift *pool_shift_find(const struct cluster *cluster, const struct pool_drain *drain,
                                    enum pool_shift_role role) {
    AUTO_FREE char *name = build_name(drain, role);
    const struct shift *shift = cluster_find(cluster, KIND_SHIFT, name);
    return shift && is_pool_drain_shift(shift) ? shift : nullptr;
}

unsigned pool_shift_get_percent(const struct pool_drain *drain) {
    const struct pool_status *status = &drain->status;
    if (status->phase != PHASE_SHIFTING || drain->spec.action == POOL_PAUSE)
        return status->traffic_percent;
    if (drain->spec.action == POOL_COMPLETE)
        return 100;
    return status->soak_end ? status->traffic_percent
                            : pool_spec_get_next_step(&drain->spec, status->traffic_percent);
}

string_vector pool_shift_list_batch_nodes(const struct pool_drain *drain,
                                          const string_vector *pool_nodes) {
    string_vector nodes = {};
    FOR_EACH(name, drain->status.batch.nodes)
        if (!pool_nodes || sorted_strings_contain(pool_nodes, *name))
            PUSH(nodes, copy_string(*name));
    return nodes;
}

static struct desired_shift describe_shift(const struct pool_model *model,
                                           const struct pool_drain *drain,
                                           enum pool_shift_role role) {
    const struct pool_spec *spec = &drain->spec;
    struct desired_shift desired = {.name = build_name(drain, role), .rebalance = NEVER};
    if (role == ROLE_POOL) {
        desired.percent = pool_shift_get_percent(drain);
        desired.selector = spec->node_selector;
        desired.rebalance = spec->rebalance ? spec->rebalance : NEVER;
    } else if (drain->status.phase == PHASE_DRAINING) {
        desired.nodes = pool_shift_list_batch_nodes(drain, pool_model_get_nodes(model, drain));
        desired.percent = desired.nodes.count ? 100 : 0;
    }
    desired.drain_idle = desired.percent == 100 ? spec->drain_idle : NEVER;
    return desired;
}

static void release_desired_shift(struct desired_shift *desired) {
    free(desired->name);
    strings_release(&desired->nodes);
}

static bool is_as_desired(const struct shift *shift, const struct desired_shift *desired) {
    unsigned percent = shift->amount.extent == EXTENT_FULL ? 100 : shift->amount.percent;
    return shift->amount.extent != EXTENT_MAX_SHARE && percent == desired->percent &&
           strings_equal(shift->node_selector, desired->selector) &&
           (desired->selector || shift_has_node_names(shift, &desired->nodes)) &&
           shift->drain_idle == desired->drain_idle && shift->rebalance == desired->rebalance;
}

/* The condition Applied, or NULL unless it describes the current generation. */
static json_object *find_current_condition(const struct shift *shift) {
    json_object *applied = conditions_find(shift->status, CONDITION_APPLIED);
    return document_get_number(applied, "observedGeneration") == shift->generation ? applied
                                                                                   : nullptr;
}

/* With these reasons the agents apply the shift, and no wait would make other paths follow it. */
static bool is_as_applied_as_possible(json_object *condition) {
    return condition_entry_is_true(condition) ||
           condition_entry_has_reason(condition, REASON_SLICE_POLICY_MISSING) ||
           condition_entry_has_reason(condition, REASON_SLICES_FORBIDDEN) ||
           condition_entry_has_reason(condition, REASON_OTHER_PROXY);
}

static bool lacks_only_tolerated_nodes(const struct pool_model *model,
                                       const struct pool_drain *drain, const struct shift *shift) {
    const struct active_shift *active = shifts_find(&model->base->active_shifts, shift->object.key);
    if (!active || !drain->spec.max_unconfirmed_nodes ||
        document_get_number(shift->status, "slices.pending"))
        return false;
    AUTO(confirmations_release)
    struct confirmations nodes = confirmations_collect(model->base, active);
    return nodes.confirmed_count && !nodes.unpolled_count &&
           nodes.pending_count <= drain->spec.max_unconfirmed_nodes;
}

bool pool_shift_check_applied(const struct pool_model *model, const struct pool_drain *drain,
                              enum pool_shift_role role, struct blocker *blocker) {
    AUTO(release_desired_shift) struct desired_shift desired = describe_shift(model, drain, role);
    const struct shift *shift = cluster_find(model->base->cluster, KIND_SHIFT, desired.name);
    if (!desired.percent)
        return true;
    if (shift && !is_pool_drain_shift(shift)) {
        blocker_raise(blocker, BLOCKER_SHIFT_PENDING,
                      "The ZoneShift %s exists, but not for this drain.", desired.name);
        return false;
    }
    json_object *applied = shift ? find_current_condition(shift) : nullptr;
    if (!applied || !is_as_desired(shift, &desired) || shift->expires <= model->base->now) {
        blocker_raise(blocker, BLOCKER_SHIFT_PENDING, "The ZoneShift %s is being written.",
                      desired.name);
        return false;
    }
    bool lacks_nodes = condition_entry_has_reason(applied, REASON_NODES_PENDING);
    if (is_as_applied_as_possible(applied) ||
        (lacks_nodes && lacks_only_tolerated_nodes(model, drain, shift)))
        return true;
    bool has_outdated_agents = condition_entry_has_reason(applied, REASON_OUTDATED_AGENTS);
    blocker_raise(blocker, has_outdated_agents ? BLOCKER_OUTDATED_AGENTS : BLOCKER_SHIFT_PENDING,
                  "ZoneShift %s: %s%s", desired.name,
                  string_or_default(document_get_string(applied, "message"), ""),
                  lacks_nodes ? " --max-unconfirmed accepts such nodes." : "");
    return false;
}

struct connection_state pool_shift_get_connections(const struct pool_model *model,
                                                   const struct pool_drain *drain) {
    const struct controller_model *base = model->base;
    const struct shift *shift = pool_shift_find(base->cluster, drain, ROLE_BATCH);
    const struct active_shift *active =
        shift ? shifts_find(&base->active_shifts, shift->object.key) : nullptr;
    /* No count will come. pool_shift_check_applied() then blocks the evictions, and times out. */
    if (!active)
        return (struct connection_state){.has_timed_out = true};

    AUTO(confirmations_release) struct confirmations nodes = confirmations_collect(base, active);
    usec creation_time = pool_shift_get_creation_time(model, shift);
    struct connection_state state = {.shift_time =
                                         MAX(drain->status.batch.start_time, creation_time),
                                     .count = nodes.connection_count};
    if (!confirmations_have_all_connections(&nodes))
        return state;
    state.poll_time = base->now;
    FOR_EACH_HASHED(report, base->agent_reports)
        if (report->result == POLL_AGENT)
            state.poll_time = MIN(state.poll_time, report->poll_time);
    return state;
}

static void set_seconds(json_object *body, const char *path, usec duration) {
    document_set(body, path,
                 duration == NEVER ? nullptr : json_object_new_int64(duration / SECOND));
}

static void set_spec(struct api_write *write, const struct pool_drain *drain,
                     const struct desired_shift *desired, const string_vector *nodes) {
    AUTO_FREE char *comment = format_string("NodePoolDrain %s", drain->object.key);
    api_write_set_map_entry(write, "metadata.labels", SOURCE_LABEL, POOL_DRAIN_SOURCE);
    document_set_string(write->body, "spec.comment", comment);
    if (desired->selector)
        document_set_string(write->body, "spec.nodeSelector", desired->selector);
    document_set(write->body, "spec.nodes",
                 nodes && nodes->count <= SPEC_NODE_LIMIT ? document_from_strings(nodes) : nullptr);
    clear_shift_amount(write->body);
    if (desired->percent < 100)
        document_set_number(write->body, "spec.percent", desired->percent);
    set_seconds(write->body, "spec.drainIdleSeconds", desired->drain_idle);
    set_seconds(write->body, "spec.rebalanceSeconds", desired->rebalance);
    write->log_message = format_string("shift %s now moves %u%%", desired->name, desired->percent);
}

static void write_shift(const struct pool_model *model, const struct pool_drain *drain,
                        const struct desired_shift *desired, pool_write_vector *writes) {
    const struct shift *shift = cluster_find(model->base->cluster, KIND_SHIFT, desired->name);
    usec now = model->base->now;
    if (shift && !is_pool_drain_shift(shift))
        return;
    bool is_renewal = shift && is_as_desired(shift, desired);
    if (is_renewal && shift->expires > now + (model->lease / 2))
        return;
    struct api_write *write =
        pool_writes_add(writes, shift ? WRITE_PATCH : WRITE_CREATE, &kinds[KIND_SHIFT],
                        desired->name, shift ? shift->version : nullptr);
    if (!is_renewal)
        set_spec(write, drain, desired,
                 desired->selector ? pool_model_get_nodes(model, drain) : &desired->nodes);
    document_set_string(write->body, "spec.expiresAt",
                        timestamp_to_string(now + model->lease + SECOND).text);
}

static bool is_shift_of_drained_pool(const struct pool_model *model, const struct shift *shift) {
    FOR_EACH_ENTRY(pool_drain, drain, model->drains)
        if (drain->status.phase == PHASE_DRAINED && drain->spec.action != POOL_ROLLBACK &&
            pool_shift_find(model->base->cluster, drain, ROLE_POOL) == shift)
            return true;
    return false;
}

/* No connections are rebalanced to a pool that is about to be removed. Agents must see that first.
 */
static void remove_shift(const struct pool_model *model, const struct shift *shift,
                         pool_write_vector *writes) {
    const struct kind_info *info = &kinds[KIND_SHIFT];
    if (shift->expires > model->base->now && is_shift_of_drained_pool(model, shift)) {
        if (shift->rebalance != NEVER) {
            struct api_write *write =
                pool_writes_add(writes, WRITE_PATCH, info, shift->object.key, shift->version);
            set_seconds(write->body, "spec.rebalanceSeconds", NEVER);
            return;
        }
        json_object *applied = find_current_condition(shift);
        if (!applied || condition_entry_has_reason(applied, REASON_NODES_PENDING))
            return;
    }
    pool_writes_add(writes, WRITE_DELETE, info, shift->object.key, shift->version)->log_message =
        format_string("deleted shift %s", shift->object.key);
}

void pool_shifts_write(const struct pool_model *model, const struct pool_drain *active,
                       pool_write_vector *writes) {
    const struct cluster *cluster = model->base->cluster;
    const struct shift *kept_shifts[ROLE_COUNT] = {};
    for (enum pool_shift_role role = 0; active && role < ROLE_COUNT; role++) {
        AUTO(release_desired_shift)
        struct desired_shift desired = describe_shift(model, active, role);
        if (!desired.percent)
            continue;
        kept_shifts[role] = pool_shift_find(cluster, active, role);
        /* Traffic that has returned is moved again only in steps. */
        const struct shift *pool_shift = kept_shifts[ROLE_POOL];
        if (!active->status.traffic_percent ||
            (pool_shift && pool_shift->expires > model->base->now))
            write_shift(model, active, &desired, writes);
    }
    FOR_EACH_OBJECT(shift, shift, cluster, KIND_SHIFT)
        if (is_pool_drain_shift(shift) && shift != kept_shifts[ROLE_POOL] &&
            shift != kept_shifts[ROLE_BATCH])
            remove_shift(model, shift, writes);
}
