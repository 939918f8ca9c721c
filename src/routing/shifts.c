#include "routing/shifts.h"

#include "base/intern.h"

#include <sys/param.h>

constexpr usec MIN_STEP_INTERVAL = 500 * MILLISECOND;
constexpr usec MAX_STEP_COUNT = 99;

static usec get_end_time(const struct cluster *cluster, const struct shift *shift) {
    return cluster->self && shift->return_window ? shift->expires + shift->return_window
                                                 : shift->expires;
}

/* The return window has equal steps, which depend only on the time, so all agents and restarts
 * agree. */
static void set_strength(struct active_shift *active, const struct node *self, usec now) {
    const struct shift *shift = active->shift;
    active->strength = 100;
    active->next_step_at = shift->expires;
    if (now < shift->expires)
        return;
    usec step_count = MAX(1, MIN(shift->return_window / MIN_STEP_INTERVAL, MAX_STEP_COUNT));
    usec step = (now - shift->expires) * step_count / shift->return_window;
    active->strength = (unsigned)((step_count - step) * 100 / (step_count + 1));
    usec step_end =
        shift->expires + ((step + 1) * shift->return_window + step_count - 1) / step_count;
    /* The steps of all shifts share their syncs. */
    active->next_step_at = MIN(get_next_multiple(step_end - 1, MIN_STEP_INTERVAL), active->ends_at);
    AUTO_FREE char *seed = format_string("%s/%s", self->object.key, shift->object.key);
    active->diverts_balancers =
        shift->amount.extent == EXTENT_FULL && hash_string(seed) % 100 < active->strength;
}

static uint64_t compute_fingerprint(const struct active_shift *active) {
    const struct shift *shift = active->shift;
    uint64_t parts[] = {shift->min_remaining_percent, shift->amount.extent, shift->amount.percent,
                        active->strength < 100};
    uint64_t sum = hash_bytes(parts, sizeof(parts));
    if (shift->zone)
        sum += hash_string(shift->zone->name) << 1;
    FOR_EACH(node, shift->nodes)
        sum += hash_string((*node)->object.key);
    return sum;
}

static int compare_precedence(const void *a, const void *b) {
    const struct shift *left = ((const struct active_shift *)a)->shift;
    const struct shift *right = ((const struct active_shift *)b)->shift;
    if (left->type != right->type)
        return COMPARE(left->type, right->type);
    if (left->created != right->created)
        return COMPARE(left->created, right->created);
    return strcmp(left->object.key, right->object.key);
}

/* `first_zone_shift` is the active zone shift of highest precedence that is not partial, or NULL.
 */
static bool is_overridden(const struct shift *shift, const struct shift *first_zone_shift,
                          size_t active_count) {
    switch (shift->type) {
    case SHIFT_MANUAL:
        return false;
    case SHIFT_AUTOSHIFT:
        if (!first_zone_shift)
            return false;
        return first_zone_shift->type == SHIFT_MANUAL ||
               (shift->zone && shift->zone != first_zone_shift->zone);
    default:
        return active_count > 0;
    }
}

/* A change of zone or of drainSeconds restarts the drain; a change of nodes or expiry does not. */
static bool continues_drain(const struct active_shift *before, const struct active_shift *after) {
    return before && before->created == after->created && before->drain == after->drain &&
           (!after->shift->zone || strings_equal(before->target, after->target));
}

static void activate_shift(struct active_shift *active, const shift_set *previous, usec now) {
    const struct shift *shift = active->shift;
    active->name = copy_string(shift->object.key);
    active->identity = shift_build_identity(shift);
    active->target = shift_target_to_string(shift);
    active->target_count = shift->zone ? 1 : shift->nodes.count;
    active->fingerprint = compute_fingerprint(active);
    active->is_zone_shift = shift->zone != nullptr;
    active->origin = shift->origin;
    active->min_remaining_percent = shift->min_remaining_percent;
    active->created = shift->created;
    bool is_partial = active_shift_is_partial(active);
    active->drain = is_partial ? NEVER : shift->drain;
    active->drain_idle = is_partial ? NEVER : shift->drain_idle;
    active->rebalance = shift->rebalance;
    const struct active_shift *before = shifts_find(previous, active->name);
    active->drain_started_at = continues_drain(before, active) ? before->drain_started_at : now;
    active->is_drained = now - active->drain_started_at >= active->drain;
}

static struct shift_target *find_target(const struct shift_target *targets, const char *name) {
    struct shift_target *target = nullptr;
    if (targets && name)
        HASH_FIND_STR(targets, name, target);
    return target;
}

const struct shift_target *shifts_find_target(const struct shift_target *targets,
                                              const char *name) {
    return find_target(targets, name);
}

static void add_target(struct shift_target **targets, const char *name, uint32_t rank,
                       bool is_partial) {
    struct shift_target *target = find_target(*targets, name);
    if (!target) {
        target = NEW(struct shift_target);
        target->name = intern_string(name);
        HASH_ADD_KEYPTR(hh, *targets, target->name, strlen(name), target);
    }
    rank_vector *ranks = is_partial ? &target->partial_ranks : &target->ranks;
    /* A shift may list a node twice. */
    if (!ranks->count || ranks->items[ranks->count - 1] != rank)
        PUSH(*ranks, rank);
}

/* The endpoints of equivalent nodes share a class, so a shifted pool of any size adds few. */
static void group_equivalent_nodes(shift_set *set) {
    AUTO_FREE const char **first_nodes = allocate_zeroed(set->count + 1, sizeof(*first_nodes));
    FOR_EACH_HASHED(node, set->nodes) {
        node->equivalent_node = node->name;
        if (node->ranks.count + node->partial_ranks.count == 1) {
            uint32_t rank = node->ranks.count ? node->ranks.items[0] : node->partial_ranks.items[0];
            if (!first_nodes[rank])
                first_nodes[rank] = node->name;
            node->equivalent_node = first_nodes[rank];
        }
        uint64_t parts[] = {hash_string(node->name), hash_string(node->equivalent_node)};
        set->node_fingerprint += hash_bytes(parts, sizeof(parts));
    }
}

static void build_indexes(shift_set *set) {
    for (uint32_t rank = 0; rank < set->count; rank++) {
        struct active_shift *active = &set->items[rank];
        bool is_partial = active_shift_is_partial(active);
        HASH_ADD_KEYPTR(hh, set->by_name, active->name, strlen(active->name), active);
        if (active->shift->zone)
            add_target(&set->zones, active->shift->zone->name, rank, is_partial);
        FOR_EACH(node, active->shift->nodes)
            add_target(&set->nodes, (*node)->object.key, rank, is_partial);
        uint64_t parts[] = {set->fingerprint, active->fingerprint, active->is_drained};
        set->fingerprint = hash_bytes(parts, sizeof(parts));
        set->strength_fingerprint = set->strength_fingerprint * 101 + active->strength;
        set->has_partial_shift |= is_partial;
    }
    group_equivalent_nodes(set);
}

void shifts_select_active(const struct cluster *cluster, struct clock_reading now,
                          const shift_set *previous, shift_set *next) {
    assert(!next->count);
    VECTOR(struct active_shift) unexpired = {};
    FOR_EACH_OBJECT(shift, shift, cluster, KIND_SHIFT) {
        usec ends = get_end_time(cluster, shift);
        if (ends > now.wall)
            PUSH(unexpired,
                 (struct active_shift){.shift = shift, .amount = shift->amount, .ends_at = ends});
    }
    SORT(unexpired, compare_precedence);

    const struct shift *first_zone_shift = nullptr;
    FOR_EACH(candidate, unexpired) {
        if (is_overridden(candidate->shift, first_zone_shift, next->count))
            continue;
        set_strength(candidate, cluster->self, now.wall);
        if (!first_zone_shift && candidate->shift->zone && !active_shift_is_partial(candidate))
            first_zone_shift = candidate->shift;
        activate_shift(candidate, previous, now.monotonic);
        PUSH(*next, *candidate);
    }
    RELEASE(unexpired);
    build_indexes(next);
}

const struct active_shift *shifts_find(const shift_set *set, const char *name) {
    struct active_shift *active;
    HASH_FIND_STR(set->by_name, name, active);
    return active;
}

enum shift_state shift_get_state(const shift_set *set, const struct shift *shift, usec now) {
    if (shift->expires <= now)
        return now - shift->expires < shift->return_window ? SHIFT_RETURNING : SHIFT_EXPIRED;
    return shifts_find(set, shift->object.key) ? SHIFT_APPLIED : SHIFT_OVERRIDDEN;
}

const char *shift_state_to_string(enum shift_state state) {
    static const char *const names[] = {[SHIFT_APPLIED] = "Applied",
                                        [SHIFT_OVERRIDDEN] = "Outranked",
                                        [SHIFT_RETURNING] = "Returning",
                                        [SHIFT_EXPIRED] = "Expired"};
    return names[state];
}

bool shift_target_is_excluded(const struct shift_target *target) {
    return target && target->ranks.count;
}

bool shifts_cover(const shift_set *set, const struct node *node, const struct zone *zone) {
    return (zone && shift_target_is_excluded(find_target(set->zones, zone->name))) ||
           (node && shift_target_is_excluded(find_target(set->nodes, node->object.key)));
}

struct clock_reading shifts_get_next_deadline(const shift_set *set) {
    struct clock_reading next = {.wall = NEVER, .monotonic = NEVER};
    FOR_EACH(active, *set) {
        next.wall = MIN(next.wall, active->next_step_at);
        if (!active->is_drained && shift_get_drain_deadline(active) < next.monotonic)
            next.monotonic = shift_get_drain_deadline(active);
    }
    return next;
}

static void release_targets(struct shift_target **targets) {
    FOR_EACH_HASHED(target, *targets) {
        UNHASH(*targets, target);
        intern_release(target->name);
        RELEASE(target->ranks);
        RELEASE(target->partial_ranks);
        free(target);
    }
}

void shifts_release(shift_set *set) {
    HASH_CLEAR(hh, set->by_name);
    release_targets(&set->zones);
    release_targets(&set->nodes);
    FOR_EACH(active, *set) {
        free(active->name);
        free(active->target);
        free(active->identity);
    }
    RELEASE(*set);
}
