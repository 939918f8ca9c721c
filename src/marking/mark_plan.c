#include "marking/mark_plan.h"

#include "marking/shifted_endpoints.h"

#include <sys/param.h>

/* What the annotations of one slice name. The strings are borrowed. */
typedef VECTOR(const char *) name_vector;
struct mark_targets {
    name_vector zones, nodes; /* sorted */
    usec expires;
};

static void release_targets(struct mark_targets *targets) {
    RELEASE(targets->zones);
    RELEASE(targets->nodes);
}

static char *join_names(const name_vector *names) {
    byte_vector list = {};
    FOR_EACH(name, *names)
        append_string(&list, "%s%s", list.count ? "," : "", *name);
    return list.items;
}

static bool is_covered(const shift_set *shifts, const struct endpoint_attributes *attributes) {
    return shifts_cover(shifts, attributes->node, attributes_get_zone(attributes));
}

static enum reader_class get_reader_class(const struct service_spec *spec,
                                          const struct mark_inputs *inputs) {
    if (spec->headless || inputs->is_route_backend)
        return READER_DNS_OR_INGRESS;
    return spec->is_balancer || spec->always_marks ? READER_BALANCER : READER_OTHER;
}

static bool serves_peer_discovery(const struct service *service) {
    if (service->spec->always_marks)
        return false;
    for (const struct slice *slice = service->slices; slice; slice = slice->next)
        if (slice->details->has_hostnames)
            return true;
    return service->spec->publishes_unready;
}

/* The outcome for the excluded endpoints of `slice`, if its Service is in scope. */
static enum mark_outcome get_slice_outcome(const struct slice *slice, bool is_peer_discovery,
                                           enum marking_state state) {
    if (is_peer_discovery)
        return OUTCOME_PEER_DISCOVERY;
    if (!slice->details->is_from_slice_controller)
        return OUTCOME_FOREIGN_SLICE;
    if (state == MARKING_DISABLED)
        return OUTCOME_DISABLED;
    return state == MARKING_EFFECTIVE ? OUTCOME_MARKED : OUTCOME_BLOCKED;
}

/* Unready endpoints count too, so that a new Pod is marked by the write that makes it ready. */
static void find_targets(struct shifted_endpoints *shifted, const struct slice *slice,
                         struct mark_targets *targets) {
    const struct shift *outage = shifted->inputs->outage;
    FOR_EACH(endpoint, slice->endpoints) {
        const struct endpoint_attributes *attributes = endpoint->attributes;
        if (!is_covered(shifted->inputs->shifts, attributes) &&
            !(outage && shift_covers(outage, attributes->node, attributes_get_zone(attributes))))
            continue;
        struct endpoint_exclusion exclusion =
            shifted_endpoints_get_exclusion(shifted, slice, endpoint);
        if (exclusion.outcome != OUTCOME_MARKED)
            continue;
        if (exclusion.is_by_zone)
            PUSH(targets->zones, attributes->zone->name);
        else if (attributes->node)
            PUSH(targets->nodes, attributes->node->object.key);
        targets->expires = MIN(targets->expires, exclusion.shift->expires);
    }
    SORT_UNIQUE(targets->zones, compare_strings);
    SORT_UNIQUE(targets->nodes, compare_strings);
}

/* This and the next two functions predict deploy/slice-policy.yaml. */
static bool is_target(const struct mark_targets *targets,
                      const struct endpoint_attributes *attributes) {
    return (attributes->zone && SEARCH(targets->zones, &attributes->zone->name, compare_strings)) ||
           (attributes->node &&
            SEARCH(targets->nodes, &attributes->node->object.key, compare_strings));
}

static bool is_markable(const struct endpoint_attributes *attributes) {
    return (attributes->flags & (READY | SERVING | TERMINATING)) == (READY | SERVING);
}

static bool keeps_ready_endpoint(const struct slice *slice, const struct mark_targets *targets) {
    FOR_EACH(endpoint, slice->endpoints)
        if (is_markable(endpoint->attributes) && !is_target(targets, endpoint->attributes))
            return true;
    return false;
}

static void add_outcomes(struct mark_plan *plan, uint32_t first_index,
                         const struct shift_target *target, enum mark_outcome outcome) {
    if (!target)
        return;
    FOR_EACH(rank, target->ranks) {
        uint32_t index = first_index;
        while (index < plan->outcomes.count && plan->outcomes.items[index].shift_rank != *rank)
            index++;
        if (index == plan->outcomes.count)
            PUSH(plan->outcomes, (struct shift_outcome){.shift_rank = *rank});
        plan->outcomes.items[index].outcome = MAX(plan->outcomes.items[index].outcome, outcome);
    }
}

/* The entries of `plan->outcomes` from `first_index` on belong to the endpoint's slice. */
static void record_outcome(struct mark_plan *plan, uint32_t first_index, const shift_set *shifts,
                           const struct endpoint_attributes *attributes,
                           enum mark_outcome outcome) {
    const struct zone *zone = attributes_get_zone(attributes);
    const struct node *node = attributes->node;
    add_outcomes(plan, first_index, shifts_find_target(shifts->zones, zone ? zone->name : nullptr),
                 outcome);
    add_outcomes(plan, first_index,
                 shifts_find_target(shifts->nodes, node ? node->object.key : nullptr), outcome);
}

/* When the stored annotations must be replaced by `expected`, or NEVER. A later expiry can wait
 * until the stored one has half as long to run, so that renewals of a shift cause few writes. */
static usec get_annotation_time(const struct mark_annotations *stored,
                                const struct mark_annotations *expected) {
    if (!strings_equal(stored->zones, expected->zones) ||
        !strings_equal(stored->nodes, expected->nodes))
        return 0;
    if (strings_equal(stored->until, expected->until))
        return NEVER;
    usec stored_until, expected_until;
    if (!stored->until || !expected->until || timestamp_parse(stored->until, &stored_until) < 0 ||
        timestamp_parse(expected->until, &expected_until) < 0 || expected_until < stored_until)
        return 0;
    return stored_until - (expected_until - stored_until);
}

static void plan_write(struct mark_plan *plan, const struct slice *slice,
                       const struct mark_targets *targets, bool changes_marks, bool leaves_marks) {
    struct slice_plan entry = {
        .slice = slice,
        .annotations = {.zones = join_names(&targets->zones), .nodes = join_names(&targets->nodes)},
        .write = SLICE_WRITE_RELEASE};
    /* Rounded up, because the policy compares it with whole seconds. */
    if (entry.annotations.zones || entry.annotations.nodes)
        entry.annotations.until =
            copy_string(timestamp_to_string(targets->expires + SECOND - 1).text);
    usec annotation_time = get_annotation_time(&slice->details->annotations, &entry.annotations);
    entry.write_time = changes_marks ? 0 : annotation_time;
    if (changes_marks && leaves_marks)
        entry.write = annotation_time == NEVER ? SLICE_WRITE_REPAIR : SLICE_WRITE_MARK;
    if (entry.write_time == NEVER)
        mark_annotations_release(&entry.annotations);
    else
        PUSH(plan->slices, entry);
}

static void plan_slice(struct mark_plan *plan, struct shifted_endpoints *shifted,
                       const struct slice *slice, enum mark_outcome slice_outcome) {
    AUTO(release_targets) struct mark_targets targets = {.expires = NEVER};
    if (slice_outcome == OUTCOME_MARKED)
        find_targets(shifted, slice, &targets);
    bool may_mark = keeps_ready_endpoint(slice, &targets);
    bool changes_marks = false, leaves_marks = false;
    uint32_t first_index = plan->outcomes.count;
    FOR_EACH(endpoint, slice->endpoints) {
        const struct endpoint_attributes *attributes = endpoint->attributes;
        bool is_marked = attributes->flags & MARKED;
        bool needs_mark = may_mark && is_markable(attributes) && is_target(&targets, attributes);
        changes_marks |= needs_mark != is_marked;
        leaves_marks |= needs_mark;
        if (!slice->service->spec || !(attributes->flags & READY) ||
            !is_covered(shifted->inputs->shifts, attributes))
            continue;
        enum mark_outcome outcome = is_marked ? OUTCOME_MARKED : OUTCOME_PENDING;
        if (!needs_mark) {
            outcome = shifted_endpoints_get_exclusion(shifted, slice, endpoint).outcome;
            if (outcome == OUTCOME_MARKED)
                outcome = slice_outcome;
            /* Only publishNotReadyAddresses makes an endpoint ready without making it markable. */
            if (outcome == OUTCOME_MARKED)
                outcome = may_mark ? OUTCOME_PEER_DISCOVERY : OUTCOME_LAST_IN_SLICE;
        }
        record_outcome(plan, first_index, shifted->inputs->shifts, attributes, outcome);
    }
    plan_write(plan, slice, &targets, changes_marks, leaves_marks);
}

/* No proxy narrows a Local policy. A balancer leaves by the health check, if there is one. */
static bool keeps_local_traffic(const struct service_spec *spec) {
    return spec->internal_local || (spec->external_local && !spec->health_check_port);
}

static void add_local_policy_outcomes(struct mark_plan *plan) {
    for (uint32_t index = plan->outcomes.count; index > 0; index--) {
        uint32_t rank = plan->outcomes.items[index - 1].shift_rank;
        PUSH(plan->outcomes,
             (struct shift_outcome){.shift_rank = rank, .outcome = OUTCOME_LOCAL_POLICY});
    }
}

bool shifts_need_marks(const shift_set *shifts) {
    FOR_EACH(active, *shifts)
        if (!active_shift_is_partial(active))
            return true;
    return false;
}

struct mark_plan mark_plan_compute(const struct service *service,
                                   const struct mark_inputs *inputs) {
    assert(inputs->state != MARKING_STARTING);
    const struct service_spec *spec = service->spec;
    struct mark_plan plan = {.reader_class = spec ? get_reader_class(spec, inputs) : READER_OTHER};
    bool is_peer_discovery = spec && serves_peer_discovery(service);
    AUTO(shifted_endpoints_release)
    struct shifted_endpoints shifted = {.inputs = inputs};
    for (const struct slice *slice = service->slices; slice; slice = slice->next) {
        /* An annotated slice stays in scope, so that a new leader, which has yet to poll the nodes,
         * ends no mark. */
        bool is_annotated = slice->details->annotations.until;
        if (!shifts_need_marks(inputs->shifts) && !is_annotated)
            continue;
        bool is_in_scope =
            spec && (inputs->has_all_services || plan.reader_class != READER_OTHER || is_annotated);
        plan_slice(&plan, &shifted, slice,
                   is_in_scope ? get_slice_outcome(slice, is_peer_discovery, inputs->state)
                               : OUTCOME_OUT_OF_SCOPE);
    }
    if (spec && keeps_local_traffic(spec))
        add_local_policy_outcomes(&plan);
    return plan;
}

void mark_plan_release(struct mark_plan *plan) {
    FOR_EACH(entry, plan->slices)
        mark_annotations_release(&entry->annotations);
    RELEASE(plan->slices);
    RELEASE(plan->outcomes);
}

const char *mark_outcome_get_reason(enum mark_outcome outcome, enum marking_state state) {
    static const char *const reasons[OUTCOME_PENDING + 1] = {
        [OUTCOME_LAST_IN_SLICE] = "LastInSlice",
        [OUTCOME_LOCAL_POLICY] = "LocalPolicy",
        [OUTCOME_FOREIGN_SLICE] = "ForeignSlice",
        [OUTCOME_PEER_DISCOVERY] = "PeerDiscovery",
        [OUTCOME_DISABLED] = "MarkingDisabled",
        [OUTCOME_TOO_FEW_ENDPOINTS] = "TooFewEndpoints",
        [OUTCOME_NO_OTHER_ENDPOINT] = "NoOtherEndpoint",
        [OUTCOME_IGNORES_SHIFTS] = "IgnoresShifts"};
    return outcome == OUTCOME_BLOCKED ? marking_state_to_string(state) : reasons[outcome];
}
