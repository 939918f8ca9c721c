#include "drain/pool.h"

#include <sys/param.h>

/* In parts of rebalanceSeconds. Each tier's goal rises from nothing to the whole share over
 * RAMP_LENGTH, and starts TIER_DELAY after the previous one's. The rest is for corrections. */
constexpr double RAMP_LENGTH = 0.4;
constexpr double TIER_DELAY = 0.1;
/* The deviation from its share that any group may keep, as a part of the pool. */
constexpr double TOLERANCE = 0.05;
/* On average each connection is reset once. These bound a client that always returns elsewhere. */
constexpr uint32_t MAX_RESETS_PER_CONNECTION = 3;
constexpr uint32_t EXTRA_RESET_COUNT = 16;
constexpr usec MIN_IDLE_TIME = 20 * MILLISECOND;

struct pool_totals {
    double weight, target_weight;
    uint32_t connection_count, target_connection_count;
};

static struct pool_totals get_totals(const struct pool *pool) {
    struct pool_totals totals = {};
    FOR_EACH(group, pool->groups) {
        totals.weight += group->weight;
        totals.connection_count += group->connection_count;
        if (group->is_target) {
            totals.target_weight += group->weight;
            totals.target_connection_count += group->connection_count;
        }
    }
    return totals;
}

struct pool_group *pool_find_or_add_group(struct pool *pool, const char *zone, bool is_target) {
    FOR_EACH(group, pool->groups)
        if (group->zone == zone && group->is_target == is_target)
            return group;
    PUSH(pool->groups, (struct pool_group){.zone = zone, .is_target = is_target});
    return &pool->groups.items[pool->groups.count - 1];
}

double pool_get_target_share(const struct pool *pool) {
    struct pool_totals totals = get_totals(pool);
    return totals.weight > 0 ? totals.target_weight / totals.weight : 0;
}

/* In connections. Negative for a group below its share. */
static double get_excess(const struct pool_group *group, struct pool_totals totals) {
    return group->connection_count -
           (double)totals.connection_count * group->weight / totals.weight;
}

static double get_ramp_level(enum reset_tier tier, double progress) {
    double level = (progress - tier * TIER_DELAY) / RAMP_LENGTH;
    return level < 0 ? 0 : MIN(level, 1);
}

static uint32_t get_deficit_quota(const struct pool *pool, struct pool_totals totals,
                                  double level) {
    double fair_count = (double)totals.connection_count * totals.target_weight / totals.weight;
    uint32_t goal = (uint32_t)(level * fair_count + pool->rounding);
    if (goal <= totals.target_connection_count)
        return 0;
    uint32_t deficit = goal - totals.target_connection_count;
    uint32_t quota = (uint32_t)(deficit / (2 * pool_get_target_share(pool)));
    return MAX(deficit, quota);
}

/* The reconnects may have left the other groups uneven, or the target above its share. */
static uint32_t get_correction_quota(const struct pool *pool, struct pool_totals totals) {
    double deviation = 0, tolerance = MAX(1, TOLERANCE * totals.connection_count);
    FOR_EACH(group, pool->groups) {
        double excess = get_excess(group, totals);
        deviation = MAX(deviation, MAX(excess, -excess));
    }
    return deviation > tolerance ? 1 + (uint32_t)(deviation - tolerance) : 0;
}

void pool_plan_round(struct pool *pool, double progress) {
    struct pool_totals totals = get_totals(pool);
    pool->peak_connection_count = MAX(pool->peak_connection_count, totals.connection_count);
    if (totals.target_weight <= 0 || progress >= 1)
        return;
    /* Later deficits of such a pool are the noise of clients that reconnect anyway. */
    if (!pool->reset_count && !get_deficit_quota(pool, totals, 1))
        pool->evens_out_by_itself = true;
    if (pool->evens_out_by_itself)
        return;
    uint32_t reset_limit =
        MAX_RESETS_PER_CONNECTION * pool->peak_connection_count + EXTRA_RESET_COUNT;
    assert(pool->reset_count <= reset_limit);
    pool->may_reset_target = pool->reset_count && !get_deficit_quota(pool, totals, 1);
    for (enum reset_tier tier = 0; tier < TIER_COUNT; tier++) {
        double level = get_ramp_level(tier, progress);
        uint32_t quota = get_deficit_quota(pool, totals, level);
        if (pool->may_reset_target && level >= 1)
            quota = get_correction_quota(pool, totals);
        pool->quotas[tier] = MIN(quota, reset_limit - pool->reset_count);
    }
}

/* The group that is furthest above its share, of those with a candidate left in this tier. */
static struct pool_group *find_candidate_group(const struct pool *pool) {
    struct pool_totals totals = get_totals(pool);
    struct pool_group *best = nullptr;
    FOR_EACH(group, pool->groups) {
        double excess = get_excess(group, totals);
        bool is_eligible = pool->may_reset_target ? excess > 0 : !group->is_target;
        if (is_eligible && group->cursor < group->candidates.count &&
            (!best || excess > get_excess(best, totals)))
            best = group;
    }
    return best;
}

const struct connection_key *pool_get_next_candidate(struct pool *pool) {
    for (; pool->tier < TIER_COUNT; pool->tier++) {
        struct pool_group *group = pool->round_reset_count < pool->quotas[pool->tier]
                                       ? find_candidate_group(pool)
                                       : nullptr;
        if (group) {
            pool->candidate_group = group;
            return &group->candidates.items[group->cursor++];
        }
        FOR_EACH(other, pool->groups)
            other->cursor = 0;
    }
    return nullptr;
}

static enum reset_tier get_tier(struct activity activity) {
    if (activity.last_sender == LAST_SENDER_UNKNOWN)
        return TIER_UNKNOWN;
    bool is_idle =
        activity.last_sender == LAST_SENDER_BACKEND && activity.idle_time >= MIN_IDLE_TIME;
    return is_idle ? TIER_IDLE : TIER_BUSY;
}

bool pool_select_candidate(struct pool *pool, struct activity activity) {
    if (get_tier(activity) > pool->tier)
        return false;
    struct pool_group *group = pool->candidate_group;
    group->cursor--;
    group->candidates.count--;
    group->candidates.items[group->cursor] = group->candidates.items[group->candidates.count];
    group->connection_count--;
    pool->round_reset_count++;
    pool->reset_count++;
    return true;
}

void pool_clear_round(struct pool *pool) {
    FOR_EACH(group, pool->groups)
        RELEASE(group->candidates);
    RELEASE(pool->groups);
    *pool = (struct pool){.rounding = pool->rounding,
                          .peak_connection_count = pool->peak_connection_count,
                          .reset_count = pool->reset_count,
                          .evens_out_by_itself = pool->evens_out_by_itself};
}
