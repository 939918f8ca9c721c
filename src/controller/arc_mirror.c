/* Mirrors each zone that ARC has shifted as the ZoneShift arc-ZONE-ID. Mirrors change only after a
 * successful poll. */
#include "controller/reconcilers.h"

#define MIRROR_PREFIX "arc-"
/* ARC reports no expiry for an autoshift, so its mirror gets one that later polls extend. */
constexpr usec AUTOSHIFT_LIFETIME = 15 * MINUTE;
constexpr usec RENEWAL_THRESHOLD = 10 * MINUTE;

static char *build_mirror_name(const struct arc_shift *source) {
    return format_string(MIRROR_PREFIX "%s", source->zone_id);
}

static const struct arc_shift *find_source(const struct arc_report *report, const char *key) {
    FOR_EACH(source, report->shifts) {
        AUTO_FREE char *name = build_mirror_name(source);
        if (strings_equal(name, key))
            return source;
    }
    return nullptr;
}

/* Zone names differ between AWS accounts, so only this cluster's Nodes map an ID to a name. If the
 * zone's last Node has been deleted, the existing mirror still has the name. */
static const struct zone *resolve_zone(const struct cluster *cluster,
                                       const struct arc_shift *source) {
    FOR_EACH_OBJECT(node, node, cluster, KIND_NODE)
        if (node->info.zone && strings_equal(node->info.zone_id, source->zone_id))
            return node->info.zone;
    AUTO_FREE char *name = build_mirror_name(source);
    const struct shift *existing = cluster_find(cluster, KIND_SHIFT, name);
    return existing ? existing->zone : nullptr;
}

static usec get_expiry(const struct arc_shift *source, usec poll_time) {
    return source->expires ? source->expires : poll_time + AUTOSHIFT_LIFETIME;
}

static bool is_expiry_current(const struct shift *existing, const struct arc_shift *source,
                              usec poll_time) {
    if (source->expires)
        return existing->expires == source->expires;
    return existing->expires > poll_time + RENEWAL_THRESHOLD &&
           existing->expires <= get_expiry(source, poll_time);
}

/* `existing` is NULL if the mirror has to be created. */
static bool build_upsert(const struct controller_model *model, const char *key,
                         const struct arc_shift *source, const struct shift *existing,
                         struct api_write *write) {
    const struct zone *zone = resolve_zone(model->cluster, source);
    usec poll_time = model->arc_report->time;
    usec expires = get_expiry(source, poll_time);
    if (!zone || (!existing && expires <= model->now))
        return false;
    AUTO_FREE char *comment =
        format_string("AWS ARC%s%s", *source->comment ? ": " : "", source->comment);
    bool is_renewal = existing && existing->type == source->type && existing->zone == zone &&
                      strings_equal(existing->comment, comment);
    if (is_renewal && is_expiry_current(existing, source, poll_time))
        return false;

    if (existing)
        api_write_init(write, WRITE_PATCH, KIND_SHIFT, key, existing->version);
    else
        api_write_init(write, WRITE_CREATE, KIND_SHIFT, key, nullptr);
    if (!is_renewal) {
        clear_shift_amount(write->body);
        write->log_message =
            format_string("ARC has shifted %s, which is zone %s here", source->zone_id, zone->name);
    }
    json_object *labels = check_allocation(json_object_new_object());
    json_object_object_add(labels, SOURCE_LABEL, json_object_new_string("arc"));
    document_set(write->body, "metadata.labels", labels);
    document_set_string(write->body, "spec.zone", zone->name);
    document_set_string(write->body, "spec.type", shift_type_to_string(source->type));
    document_set_string(write->body, "spec.expiresAt", timestamp_to_string(expires).text);
    document_set_string(write->body, "spec.comment", comment);
    return true;
}

static bool build_mirror_write(const struct controller_model *model, const char *key,
                               struct api_write *write) {
    const struct shift *existing = cluster_find(model->cluster, KIND_SHIFT, key);
    if (!model->arc_report || (existing && !strings_equal(existing->source, "arc")))
        return false;
    const struct arc_shift *source = find_source(model->arc_report, key);
    if (source)
        return build_upsert(model, key, source, existing, write);
    if (!existing)
        return false;
    api_write_init(write, WRITE_DELETE, KIND_SHIFT, key, existing->version);
    write->log_message = format_string("ARC has ended %s", key);
    return true;
}

/* An operator may end a shift in ARC and delete its mirror between two polls. The earlier report
 * must not recreate the mirror, so each report is scanned only once. */
static void list_mirror_keys(const struct controller_model *model, string_vector *keys) {
    if (!model->arc_report || !model->arc_report_is_new)
        return;
    FOR_EACH(source, model->arc_report->shifts)
        PUSH(*keys, build_mirror_name(source));
    list_shift_keys(model, keys);
}

static char *build_unmapped_warning(const struct controller_model *model) {
    if (!model->arc_report)
        return nullptr;
    AUTO(strings_release) string_vector zone_ids = {};
    FOR_EACH(source, model->arc_report->shifts)
        if (!resolve_zone(model->cluster, source))
            PUSH(zone_ids, copy_string(source->zone_id));
    if (!zone_ids.count)
        return nullptr;
    AUTO_FREE char *list = strings_join(&zone_ids, ", ");
    return format_string(
        "ARC has shifted %s, but no Node has that as its label topology.k8s.aws/zone-id", list);
}

const struct reconciler arc_mirror_reconciler = {
    .name = "arc",
    .list_keys = list_mirror_keys,
    .build_write = build_mirror_write,
    .build_warning = build_unmapped_warning,
};
