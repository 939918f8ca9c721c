#include "marking/mark_table.h"

#include <sys/param.h>

static uint64_t compute_fingerprint(const shift_set *shifts, const struct mark_settings *settings) {
    uint64_t parts[] = {shifts->fingerprint,
                        settings->health->state_version,
                        settings->outage ? (uint64_t)settings->outage->expires : 0,
                        settings->state,
                        settings->all_services_reason != nullptr,
                        settings->backends_version};
    FOR_EACH(active, *shifts)
        parts[0] = hash_bytes((uint64_t[]){parts[0], (uint64_t)active->shift->expires},
                              2 * sizeof(uint64_t));
    return hash_bytes(parts, sizeof(parts));
}

static void plan_service(struct mark_table *table, const struct service *service,
                         const shift_set *shifts, const struct mark_settings *settings) {
    struct mark_entry *entry = &table->entries.items[service->id];
    mark_plan_release(&entry->plan);
    *entry = (struct mark_entry){};
    if (!service->slices)
        return;
    entry->service = service;
    for (const struct slice *slice = service->slices; slice; slice = slice->next)
        if (slice->details->annotations.until)
            entry->annotated_count++;
    if (settings->state == MARKING_STARTING ||
        (!shifts_need_marks(shifts) && !entry->annotated_count))
        return;
    struct mark_inputs inputs = {
        .shifts = shifts,
        .health = settings->health,
        .outage = settings->outage,
        .state = settings->state,
        .has_all_services = settings->all_services_reason != nullptr,
        .is_route_backend = settings->is_route_backend(settings->context, service->object.key)};
    entry->plan = mark_plan_compute(service, &inputs);
}

static void release_coverages(struct marking_report *report) {
    FOR_EACH(coverage, report->coverages)
        RELEASE(coverage->uncovered);
    RELEASE(report->coverages);
}

static void add_outcome(struct marking_report *report, const struct service *service,
                        const struct shift_outcome *entry) {
    assert(report->coverages.items && entry->shift_rank < report->coverages.count);
    struct shift_coverage *coverage = &report->coverages.items[entry->shift_rank];
    if (entry->outcome == OUTCOME_MARKED)
        coverage->marked_slices++;
    else if (entry->outcome == OUTCOME_PENDING)
        coverage->pending_slices++;
    else if (entry->outcome == OUTCOME_BLOCKED)
        coverage->blocked_slices++;
    const char *reason = mark_outcome_get_reason(entry->outcome, report->state);
    if (!reason)
        return;
    uint32_t count = coverage->uncovered.count;
    struct uncovered_service *last = count ? &coverage->uncovered.items[count - 1] : nullptr;
    /* The comparison makes a Service's reason independent of the order of its slices. */
    if (!last || last->key != service->object.key)
        PUSH(coverage->uncovered,
             (struct uncovered_service){.key = service->object.key, .reason = reason});
    else if (strcmp(reason, last->reason) > 0)
        last->reason = reason;
}

static int compare_uncovered(const void *a, const void *b) {
    return strcmp(((const struct uncovered_service *)a)->key,
                  ((const struct uncovered_service *)b)->key);
}

static void build_report(struct mark_table *table, const shift_set *shifts,
                         enum marking_state state) {
    struct marking_report *report = &table->report;
    release_coverages(report);
    *report = (struct marking_report){.state = state};
    FOR_EACH(active, *shifts)
        PUSH(report->coverages, (struct shift_coverage){});
    FOR_EACH(entry, table->entries) {
        report->annotated_slices += entry->annotated_count;
        FOR_EACH(outcome, entry->plan.outcomes)
            add_outcome(report, entry->service, outcome);
    }
    FOR_EACH(coverage, report->coverages) {
        SORT(coverage->uncovered, compare_uncovered);
        coverage->uncovered_count = coverage->uncovered.count;
        coverage->uncovered.count = MIN(coverage->uncovered.count, UNCOVERED_SERVICE_LIMIT);
    }
}

void mark_table_update(struct mark_table *table, const struct cluster *cluster,
                       const struct cluster_changes *changes, const shift_set *shifts,
                       const struct mark_settings *settings) {
    while (table->entries.count < cluster->service_id_count)
        PUSH(table->entries, (struct mark_entry){});
    uint64_t fingerprint = compute_fingerprint(shifts, settings);
    bool plans_all = fingerprint != table->inputs_fingerprint || changes->node_zones_changed;
    table->inputs_fingerprint = fingerprint;
    if (plans_all) {
        FOR_EACH_OBJECT(service, service, cluster, KIND_SERVICE)
            plan_service(table, service, shifts, settings);
    } else {
        FOR_EACH(change, changes->services)
            plan_service(table, change->service, shifts, settings);
    }
    if (plans_all || changes->services.count)
        build_report(table, shifts, settings->state);
    table->report.all_services_reason = settings->all_services_reason;
}

const struct slice_plan *mark_table_find_slice(const struct mark_table *table,
                                               const struct cluster *cluster, const char *key) {
    const struct slice *slice = cluster_find(cluster, KIND_SLICE, key);
    if (slice)
        FOR_EACH(entry, table->entries.items[slice->service->id].plan.slices)
            if (entry->slice == slice)
                return entry;
    return nullptr;
}

void mark_table_release(struct mark_table *table) {
    FOR_EACH(entry, table->entries)
        mark_plan_release(&entry->plan);
    RELEASE(table->entries);
    release_coverages(&table->report);
}
