/* Writes the annotations of EndpointSlices, on two queues. The EndpointSlice controller tries once
 * to revert each new mark, and real Pod changes queue behind those writes, so marks are paced.
 * Releases cost it no write. */
#include "controller/reconcilers.h"

#include "marking/mark_write.h"

/* At 1.4 writes for each mark, this fits into kube-controller-manager's burst of 30. */
constexpr unsigned MARK_BURST = 20;

static bool is_due(const struct controller_model *model, const struct slice_plan *plan,
                   bool is_release) {
    return plan && plan->write_time <= model->now &&
           (plan->write == SLICE_WRITE_RELEASE) == is_release;
}

static void list_due_keys(const struct controller_model *model, bool is_release,
                          string_vector *keys) {
    FOR_EACH(entry, model->mark_table->entries)
        FOR_EACH(plan, entry->plan.slices)
            if (is_due(model, plan, is_release))
                PUSH(*keys, copy_string(plan->slice->object.key));
}

static bool build_due_write(const struct controller_model *model, const char *key, bool is_release,
                            struct api_write *write) {
    const struct slice_plan *plan = mark_table_find_slice(model->mark_table, model->cluster, key);
    if (!is_due(model, plan, is_release))
        return false;
    mark_write_init(write, plan->slice, &plan->annotations);
    return true;
}

static enum work_priority get_slice_priority(const struct controller_model *model,
                                             const char *key) {
    static const enum work_priority priorities[] = {[READER_DNS_OR_INGRESS] = WORK_URGENT,
                                                    [READER_BALANCER] = WORK_HIGH,
                                                    [READER_OTHER] = WORK_NORMAL};
    const struct slice_plan *plan = mark_table_find_slice(model->mark_table, model->cluster, key);
    /* A repair that the policy ignores is repeated, and must not starve other slices. */
    if (plan->write == SLICE_WRITE_REPAIR)
        return WORK_LOW;
    return priorities[model->mark_table->entries.items[plan->slice->service->id].plan.reader_class];
}

static void list_mark_keys(const struct controller_model *model, string_vector *keys) {
    list_due_keys(model, false, keys);
}

static bool build_mark_write(const struct controller_model *model, const char *key,
                             struct api_write *write) {
    return build_due_write(model, key, false, write);
}

static usec get_mark_interval(const struct controller_model *model) {
    return model->mark_interval;
}

const struct reconciler slice_mark_reconciler = {
    .name = "slice_mark",
    .list_keys = list_mark_keys,
    .build_write = build_mark_write,
    .get_write_interval = get_mark_interval,
    .burst = MARK_BURST,
    .get_priority = get_slice_priority,
};

static void list_release_keys(const struct controller_model *model, string_vector *keys) {
    list_due_keys(model, true, keys);
}

static bool build_release_write(const struct controller_model *model, const char *key,
                                struct api_write *write) {
    return build_due_write(model, key, true, write);
}

const struct reconciler slice_release_reconciler = {
    .name = "slice_release",
    .list_keys = list_release_keys,
    .build_write = build_release_write,
    .get_priority = get_slice_priority,
};
