/* Partial shifts apply one after another. Each takes its part from the shares of its endpoints. The
 * others get a mixture of their shares without it and with a full shift, so topology hints and
 * zone-aware routing hold at both ends of a ramp, and even load in between. */
#include "routing/weighing.h"

#include <math.h>
#include <sys/param.h>

struct class_work {
    double even_share; /* what its share would be without hints and zone-aware routing */
    bool is_covered;   /* by the shift that is being applied */
    /* Equal for the classes of a zone that all shifts treat alike. It does not depend on their
     * strengths, so a step of a ramp moves no backend. */
    uint64_t partition_key;
};

struct weigher {
    const struct endpoint_class *classes;
    size_t count;
    const struct node_distribution *nodes;
    struct backend_state *states;
    struct selection *selection;
    double *shares;
    struct class_work *work;
};

/* It is in the Cluster set, or only topology hints keep it out. */
static bool is_usable(const struct backend_state *state) {
    return state->priority == PRIORITY_READY;
}

bool backend_can_receive(const struct backend_state *state) {
    return is_usable(state) && state->shift_effect != SHIFT_EFFECT_CAPPED;
}

static bool can_receive(const struct weigher *weigher, size_t index) {
    return backend_can_receive(&weigher->states[index]) && !weigher->work[index].is_covered;
}

/* The fraction of `share` that a target retains, at a `strength` in percent. */
static double get_retained_fraction(struct shift_amount amount, unsigned strength, double share) {
    double fraction = 0;
    if (amount.extent == EXTENT_PERCENT)
        fraction = 1 - amount.percent / 100.0;
    else if (amount.extent == EXTENT_MAX_SHARE)
        fraction = share > 0 ? fmin(1, amount.percent / 100.0 / share) : 1;
    return 1 - strength / 100.0 * (1 - fraction);
}

struct shift_totals {
    double covered_share, covered_even_share, receiving_even_share;
    double max_endpoint_share; /* the highest even share of one receiving endpoint */
};

static struct shift_totals sum_shares(const struct weigher *weigher) {
    struct shift_totals totals = {};
    for (size_t index = 0; index < weigher->count; index++) {
        double even_share = weigher->work[index].even_share;
        if (weigher->work[index].is_covered) {
            totals.covered_share += weigher->shares[index];
            totals.covered_even_share += even_share;
        } else if (can_receive(weigher, index) && even_share > 0) {
            totals.receiving_even_share += even_share;
            totals.max_endpoint_share =
                fmax(totals.max_endpoint_share, even_share / weigher->classes[index].count);
        }
    }
    return totals;
}

/* The factor on the even shares of the receiving endpoints. */
static double get_load_factor(struct shift_totals totals, double retained_fraction) {
    return 1 + totals.covered_even_share * (1 - retained_fraction) / totals.receiving_even_share;
}

/* minRemainingPercent bounds the load on each remaining endpoint, as it does for a full shift. It
 * ignores the strength, so that a return never starts to shift an exempt port. */
static bool leaves_too_few(const struct weigher *weigher, const struct active_shift *shift,
                           struct shift_totals totals) {
    constexpr double tolerance = 1e-9;
    if (totals.receiving_even_share <= 0)
        return true;
    double factor = get_load_factor(
        totals, get_retained_fraction(shift->amount, 100, totals.covered_even_share));
    return factor > 1 && totals.max_endpoint_share * factor * weigher->selection->ready_count *
                                 shift->min_remaining_percent >
                             100 + tolerance;
}

static void extend_partition_key(struct class_work *work, uint32_t rank, uint32_t treatment) {
    uint64_t parts[] = {work->partition_key, rank, treatment};
    work->partition_key = hash_bytes(parts, sizeof(parts));
}

/* Fills `shares` as they would be if the shift of `rank` were full. */
static void spread_over_receivers(const struct weigher *weigher, uint32_t rank, double *shares) {
    AUTO_FREE bool *receivers = allocate_zeroed(weigher->count, sizeof(*receivers));
    for (size_t index = 0; index < weigher->count; index++)
        receivers[index] = can_receive(weigher, index);
    classes_apply_hints(weigher->classes, weigher->count, receivers);
    for (size_t index = 0; index < weigher->count; index++) {
        shares[index] = receivers[index] ? weigher->work[index].even_share : 0;
        bool is_selected = weigher->states[index].sets & CLUSTER_SET;
        if (can_receive(weigher, index) && receivers[index] != is_selected)
            extend_partition_key(&weigher->work[index], rank, is_selected ? 1 : 2);
    }
    spread_connections(weigher->classes, weigher->count, weigher->nodes, shares);
}

static void move_shares(const struct weigher *weigher, uint32_t rank, double retained_fraction) {
    double *shares = weigher->shares;
    AUTO_FREE double *shifted_shares = allocate_zeroed(weigher->count, sizeof(*shifted_shares));
    spread_over_receivers(weigher, rank, shifted_shares);
    double receiving_share = 0, other_share = 0;
    for (size_t index = 0; index < weigher->count; index++) {
        if (can_receive(weigher, index)) {
            shares[index] =
                retained_fraction * shares[index] + (1 - retained_fraction) * shifted_shares[index];
            receiving_share += shares[index];
            continue;
        }
        if (weigher->work[index].is_covered)
            shares[index] *= retained_fraction;
        other_share += shares[index];
    }
    for (size_t index = 0; index < weigher->count; index++)
        if (can_receive(weigher, index))
            shares[index] *= fmax(0, 1 - other_share) / receiving_share;
    weigher->selection->is_weighted = true;
}

static void record_reduction(const struct weigher *weigher, size_t index,
                             const struct active_shift *shift, uint32_t rank) {
    struct backend_state *state = &weigher->states[index];
    enum shift_effect effect =
        shift->amount.extent == EXTENT_MAX_SHARE ? SHIFT_EFFECT_CAPPED : SHIFT_EFFECT_REDUCED;
    if (effect > state->shift_effect) {
        state->shift_effect = effect;
        state->shift_rank = rank;
    }
    state->diverts_balancers |= shift->diverts_balancers;
    if (!shift->is_zone_shift)
        extend_partition_key(&weigher->work[index], rank, 0);
}

static void skip_covered_classes(const struct weigher *weigher) {
    weigher->selection->skips_partial_shift = true;
    for (size_t index = 0; index < weigher->count; index++)
        if (weigher->work[index].is_covered &&
            weigher->states[index].shift_effect == SHIFT_EFFECT_NONE)
            weigher->states[index].shift_effect = SHIFT_EFFECT_SKIPPED;
}

static void apply_partial_shift(const struct weigher *weigher, const struct active_shift *shift,
                                uint32_t rank) {
    struct shift_totals totals = sum_shares(weigher);
    if (totals.covered_even_share <= 0)
        return;
    if (leaves_too_few(weigher, shift, totals)) {
        skip_covered_classes(weigher);
        return;
    }
    double retained_fraction =
        get_retained_fraction(shift->amount, shift->strength, totals.covered_share);
    if (retained_fraction < 1)
        move_shares(weigher, rank, retained_fraction);
    double even_fraction =
        get_retained_fraction(shift->amount, shift->strength, totals.covered_even_share);
    for (size_t index = 0; index < weigher->count; index++) {
        if (weigher->work[index].is_covered) {
            weigher->work[index].even_share *= even_fraction;
            record_reduction(weigher, index, shift, rank);
        } else if (can_receive(weigher, index)) {
            weigher->work[index].even_share *= get_load_factor(totals, even_fraction);
        }
    }
}

/* Returning shifts go first, as they did while they were full. Maximum shares go last, so that no
 * other shift raises them. */
static void apply_partial_shifts(const struct weigher *weigher, const shift_set *shifts) {
    coverage_vector coverage =
        classes_list_coverage(weigher->classes, weigher->count, shifts, PARTIAL_SHIFTS);
    for (enum shift_extent extent = EXTENT_FULL; extent <= EXTENT_MAX_SHARE; extent++) {
        for (size_t start = 0, end; start < coverage.count; start = end) {
            end = coverage_get_shift_end(&coverage, start);
            uint32_t rank = coverage.items[start].shift_rank;
            if (shifts->items[rank].amount.extent != extent)
                continue;
            FOR_EACH_IN(entry, &coverage.items[start], end - start)
                weigher->work[entry->class_index].is_covered =
                    is_usable(&weigher->states[entry->class_index]);
            apply_partial_shift(weigher, &shifts->items[rank], rank);
            FOR_EACH_IN(entry, &coverage.items[start], end - start)
                weigher->work[entry->class_index].is_covered = false;
        }
    }
    RELEASE(coverage);
}

static void select_receivers(const struct weigher *weigher) {
    for (size_t index = 0; index < weigher->count; index++) {
        struct backend_state *state = &weigher->states[index];
        if (state->sets & CLUSTER_SET || weigher->shares[index] <= 0)
            continue;
        state->sets |= CLUSTER_SET;
        state->exclusion = EXCLUSION_NONE;
        weigher->selection->cluster_count += weigher->classes[index].count;
    }
}

/* The key 0 is always partition 0, so that most backends keep their slots. */
static void assign_partitions(const struct weigher *weigher) {
    uint64_t keys[PARTITION_LIMIT] = {};
    uint8_t key_count = 1;
    for (size_t index = 0; index < weigher->count; index++) {
        if (index > 0 && weigher->classes[index].zone != weigher->classes[index - 1].zone)
            key_count = 1;
        if (!(weigher->states[index].sets & CLUSTER_SET))
            continue;
        uint64_t key = weigher->work[index].partition_key;
        uint8_t partition = 0;
        while (partition < key_count && keys[partition] != key)
            partition++;
        if (partition == key_count && key_count < PARTITION_LIMIT)
            keys[key_count++] = key;
        weigher->states[index].partition = MIN(partition, PARTITION_LIMIT - 1);
    }
}

static void reduce_shares(struct weigher weigher, const shift_set *shifts) {
    AUTO_FREE struct class_work *work = allocate_zeroed(weigher.count, sizeof(*work));
    weigher.work = work;
    size_t usable_count = 0;
    for (size_t index = 0; index < weigher.count; index++)
        if (is_usable(&weigher.states[index]))
            usable_count += weigher.classes[index].count;
    for (size_t index = 0; usable_count && index < weigher.count; index++)
        if (is_usable(&weigher.states[index]))
            work[index].even_share = weigher.classes[index].count / (double)usable_count;
    apply_partial_shifts(&weigher, shifts);
    select_receivers(&weigher);
    assign_partitions(&weigher);
}

void weigh_backends(const struct endpoint_class *classes, size_t class_count,
                    const shift_set *shifts, const struct node_distribution *nodes,
                    struct backend_state *states, struct selection *selection) {
    if (!selection->cluster_count)
        return;
    AUTO_FREE double *shares = allocate_zeroed(class_count, sizeof(*shares));
    for (size_t index = 0; index < class_count; index++)
        if (states[index].sets & CLUSTER_SET)
            shares[index] = classes[index].count;
    spread_connections(classes, class_count, nodes, shares);
    selection->is_weighted = class_is_zone_aware(&classes[0], nodes);
    if (shifts->has_partial_shift)
        reduce_shares((struct weigher){.classes = classes,
                                       .count = class_count,
                                       .nodes = nodes,
                                       .states = states,
                                       .selection = selection,
                                       .shares = shares},
                      shifts);
    for (size_t index = 0; index < class_count; index++)
        states[index].share = (float)shares[index];
}
