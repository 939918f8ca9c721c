#include "decode/decode.h"
#include "decode/kinds.h"

constexpr int MAX_DURATION_SECONDS = SHIFT_DURATION_LIMIT / SECOND;

static int validate_range(const char *field, int32_t value, int32_t limit, struct error *error) {
    if (value < 0 || value > limit)
        return FAIL(error, "spec.%s %d is not between 0 and %d", field, value, limit);
    return 0;
}

static int decode_amount(const K8s__ZoneShift__Spec *spec, struct shift_amount *amount,
                         struct error *error) {
    if (spec->has_percent && spec->has_maxsharepercent)
        return FAIL(error, "spec has both percent and maxSharePercent; give at most one");
    if (validate_range("percent", spec->percent, 100, error) < 0 ||
        validate_range("maxSharePercent", spec->maxsharepercent, 100, error) < 0)
        return -EINVAL;
    if (spec->has_maxsharepercent)
        *amount = (struct shift_amount){.extent = EXTENT_MAX_SHARE,
                                        .percent = (uint8_t)spec->maxsharepercent};
    else if (spec->has_percent && spec->percent < 100)
        *amount =
            (struct shift_amount){.extent = EXTENT_PERCENT, .percent = (uint8_t)spec->percent};
    return 0;
}

static int decode_shift_spec(const K8s__ZoneShift__Spec *spec, struct shift *shift,
                             struct error *error) {
    bool selects_nodes = spec->n_nodes || !string_is_empty(spec->nodeselector);
    if (string_is_empty(spec->zone) != selects_nodes)
        return FAIL(error, "spec needs exactly one of zone and nodes");
    if (string_is_empty(spec->expiresat))
        return FAIL(error, "spec.expiresAt is missing");
    if (timestamp_parse(spec->expiresat, &shift->expires) < 0)
        return FAIL(error, "spec.expiresAt \"%s\" is not a time like 2030-01-02T15:04:05Z",
                    spec->expiresat);
    if (!string_is_empty(spec->type) && shift_type_parse(spec->type, &shift->type) < 0)
        return FAIL(error, "spec.type \"%s\" is not one of Manual, Autoshift, Practice",
                    spec->type);
    if (validate_range("drainSeconds", spec->drainseconds, MAX_DURATION_SECONDS, error) < 0 ||
        validate_range("drainIdleSeconds", spec->drainidleseconds, MAX_DURATION_SECONDS, error) <
            0 ||
        validate_range("rebalanceSeconds", spec->rebalanceseconds, MAX_DURATION_SECONDS, error) <
            0 ||
        validate_range("returnSeconds", spec->returnseconds, MAX_DURATION_SECONDS, error) < 0 ||
        validate_range("minRemainingPercent", spec->minremainingpercent, 100, error) < 0 ||
        decode_amount(spec, &shift->amount, error) < 0)
        return -EINVAL;
    shift->drain = spec->has_drainseconds ? spec->drainseconds * SECOND : NEVER;
    shift->drain_idle = spec->has_drainidleseconds ? spec->drainidleseconds * SECOND : NEVER;
    shift->rebalance = spec->has_rebalanceseconds ? spec->rebalanceseconds * SECOND : NEVER;
    shift->return_window = spec->returnseconds * SECOND;
    if (spec->has_minremainingpercent)
        shift->min_remaining_percent = (unsigned)spec->minremainingpercent;
    else if (selects_nodes || shift->type == SHIFT_PRACTICE)
        shift->min_remaining_percent = DEFAULT_MIN_REMAINING_PERCENT;
    return 0;
}

static void decode_controller_fields(const K8s__ZoneShift *message, struct shift *shift) {
    shift->generation = message->metadata->generation;
    shift->version = copy_string(message->metadata->resourceversion);
    shift->uid = copy_string(message->metadata->uid);
    shift->source = copy_string(message_get_label(message->metadata, SOURCE_LABEL));
    shift->cordon = message->spec->cordon;
    shift->cordon_mode =
        strings_equal(message->spec->cordonmode, "Taint") ? CORDON_TAINT : CORDON_UNSCHEDULABLE;
    shift->node_selector = copy_string(message->spec->nodeselector);
}

/* Independent of their order, and never 0. */
static uint64_t hash_node_names(char *const *names, size_t count) {
    uint64_t sum = 0;
    FOR_EACH_IN(name, names, count)
        sum += hash_string(*name);
    return sum | 1;
}

/* The controller's evaluation of the selector replaces spec.nodes, unless it is of another one. */
static void decode_shift_nodes(struct cluster *cluster, const K8s__ZoneShift *message,
                               struct shift *shift) {
    const K8s__ZoneShift__Spec *spec = message->spec;
    const K8s__ZoneShift__State *status = message->status;
    char *const *names = spec->nodes;
    size_t count = spec->n_nodes;
    if (!string_is_empty(spec->nodeselector) && status &&
        strings_equal(status->nodeselector, spec->nodeselector)) {
        names = status->nodes;
        count = status->n_nodes;
        uint64_t hash = hash_node_names(names, count);
        if (hash != hash_node_names(spec->nodes, spec->n_nodes))
            shift->selection_hash = hash;
    }
    FOR_EACH_IN(name, names, count) {
        struct node *node = node_acquire(cluster, *name);
        if (node)
            PUSH(shift->nodes, node);
    }
    SORT(shift->nodes, compare_node_pointers);
}

int decode_shift(struct cluster *cluster, const char *key, const K8s__ZoneShift *message,
                 struct error *error) {
    struct shift shift = {};
    if (!message->spec)
        return FAIL(error, "spec is missing");
    if (decode_shift_spec(message->spec, &shift, error) < 0)
        return -EINVAL;

    const K8s__Time *created = message->metadata->creationtimestamp;
    shift.created = created ? created->seconds : INT64_MAX;
    shift.comment = copy_string(message->spec->comment);
    decode_controller_fields(message, &shift);
    shift.zone = zone_acquire(cluster, message->spec->zone);
    decode_shift_nodes(cluster, message, &shift);
    cluster_put_shift(cluster, key, &shift);
    return 0;
}
