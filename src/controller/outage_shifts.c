/* Keeps the ZoneShift OUTAGE_SHIFT_NAME equal to the outage report. */
#include "controller/reconcilers.h"

constexpr usec SHIFT_LIFETIME = 5 * MINUTE;
constexpr usec RENEWAL_PERIOD = MINUTE;
/* Bounds the writes if another client keeps changing or deleting the ZoneShift. */
constexpr usec WRITE_INTERVAL = SECOND;

/* As agents do. A port gains nothing from keeping endpoints that are unreachable. */
static unsigned get_min_remaining_percent(const struct outage_report *report) {
    return report->is_degraded ? DEFAULT_MIN_REMAINING_PERCENT : 0;
}

static bool matches_report(const struct shift *shift, const struct outage_report *report) {
    AUTO(strings_release) string_vector nodes = {};
    shift_node_names(shift, &nodes);
    return shift->type == SHIFT_AUTOSHIFT &&
           strings_equal(shift->zone ? shift->zone->name : nullptr, report->zone) &&
           string_vectors_equal(&nodes, &report->nodes) &&
           shift->min_remaining_percent == get_min_remaining_percent(report);
}

/* Of two full Autoshifts of different zones, the older one applies. Ours must not override one from
 * ARC or from an operator unless its zone answers nothing. */
static bool yields_to_other_autoshift(const struct controller_model *model) {
    const struct outage_report *report = model->outage_report;
    if (!report->zone || (!report->is_degraded && report->state != OUTAGE_RECOVERING))
        return false;
    FOR_EACH_OBJECT(shift, shift, model->cluster, KIND_SHIFT)
        if (shift->type == SHIFT_AUTOSHIFT && shift->expires > model->now && shift->zone &&
            !shift_is_partial(shift) && !strings_equal(shift->zone->name, report->zone) &&
            !strings_equal(shift->source, OUTAGE_SHIFT_SOURCE))
            return true;
    return false;
}

/* In a merge patch, null removes the previous kind of target. */
static void set_target(struct api_write *write, const struct outage_report *report) {
    api_write_set_map_entry(write, "metadata.labels", SOURCE_LABEL, OUTAGE_SHIFT_SOURCE);
    document_set(write->body, "spec.zone",
                 report->zone ? json_object_new_string(report->zone) : nullptr);
    document_set(write->body, "spec.nodes",
                 report->zone ? nullptr : document_from_strings(&report->nodes));
    document_set_string(write->body, "spec.type", shift_type_to_string(SHIFT_AUTOSHIFT));
    document_set_number(write->body, "spec.minRemainingPercent", get_min_remaining_percent(report));
    document_set_string(write->body, "spec.comment", report->comment);
    clear_shift_amount(write->body);
    write->log_message = format_string("published " OUTAGE_SHIFT_NAME ": %s", report->comment);
}

static bool build_deletion(const struct shift *existing, const char *reason,
                           struct api_write *write) {
    if (!existing)
        return false;
    api_write_init(write, WRITE_DELETE, KIND_SHIFT, OUTAGE_SHIFT_NAME, existing->version);
    write->log_message = format_string("deleted " OUTAGE_SHIFT_NAME ": %s", reason);
    return true;
}

static bool is_name_taken(const struct cluster *cluster) {
    return cluster_find(cluster, KIND_SHIFT, OUTAGE_SHIFT_NAME) && !outage_find_shift(cluster);
}

static bool build_outage_write(const struct controller_model *model, const char *key,
                               struct api_write *write) {
    const struct outage_report *report = model->outage_report;
    const struct shift *existing = outage_find_shift(model->cluster);
    if (!report)
        return build_deletion(existing, "--autoshift is false", write);
    if (report->state == OUTAGE_NONE)
        return build_deletion(existing, "the outage is over", write);
    if (report->state == OUTAGE_UNVERIFIED || is_name_taken(model->cluster))
        return false;
    if (yields_to_other_autoshift(model))
        return build_deletion(existing, "another zone has a full Autoshift", write);
    /* So an operator's cancel ends the hold-down period, but not an outage that continues. */
    if (report->state == OUTAGE_RECOVERING && (!existing || existing->expires <= model->now))
        return false;
    bool is_renewal = existing && matches_report(existing, report);
    if (is_renewal && existing->expires > model->now + SHIFT_LIFETIME - RENEWAL_PERIOD)
        return false;

    if (existing)
        api_write_init(write, WRITE_PATCH, KIND_SHIFT, key, existing->version);
    else
        api_write_init(write, WRITE_CREATE, KIND_SHIFT, key, nullptr);
    if (!is_renewal)
        set_target(write, report);
    document_set_string(write->body, "spec.expiresAt",
                        timestamp_to_string(model->now + SHIFT_LIFETIME).text);
    return true;
}

static void list_outage_keys(const struct controller_model *model, string_vector *keys) {
    PUSH(*keys, copy_string(OUTAGE_SHIFT_NAME));
}

static usec get_outage_write_interval(const struct controller_model *model) {
    return WRITE_INTERVAL;
}

static char *build_outage_warning(const struct controller_model *model) {
    const struct outage_report *report = model->outage_report;
    if (!report)
        return nullptr;
    const char *reason = report->warning;
    if (report->state == OUTAGE_ACTIVE && is_name_taken(model->cluster))
        reason = "the ZoneShift " OUTAGE_SHIFT_NAME " lacks the label " SOURCE_LABEL
                 "=" OUTAGE_SHIFT_SOURCE;
    return reason ? format_string("an outage that agents report is not published: %s", reason)
                  : nullptr;
}

const struct reconciler outage_reconciler = {
    .name = "outage",
    .list_keys = list_outage_keys,
    .build_write = build_outage_write,
    .get_write_interval = get_outage_write_interval,
    .build_warning = build_outage_warning,
};
