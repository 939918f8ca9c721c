/* shift list. */
#include "cli/outages.h"
#include "cli/shift.h"

static void add_shift_row(struct shift_session *session, const struct shift *shift,
                          struct text_table *table) {
    AUTO_FREE char *target = shift_target_to_string(shift);
    usec remaining = (shift->expires - session->now + SECOND - 1) / SECOND * SECOND;
    int node_count = json_object_get_int(shift_get_status_field(shift, "totalNodes"));
    text_table_add(table, "%s", shift->object.key);
    text_table_add(table, "%s", target);
    text_table_add(table, "%s", shift_type_to_string(shift->type));
    text_table_add(table, "%s", shift_get_progress(session, shift));
    text_table_add(table, "%s", timestamp_to_string(shift->expires).text);
    text_table_add(table, "%s", remaining > 0 ? duration_to_string(remaining).text : "-");
    if (node_count && shift_may_trust_status(session))
        text_table_add(table, "%d/%d",
                       json_object_get_int(shift_get_status_field(shift, "confirmedNodes")),
                       node_count);
    else
        text_table_add(table, "-");
    AUTO_FREE char *amount = shift_amount_to_string(shift->amount);
    text_table_add(table, "%s", amount);
    text_table_add(table, "%s", shift->comment);
}

void shift_print_table(struct shift_session *session, json_object *outages) {
    if (!session->cluster->objects[KIND_SHIFT] && !document_get_length(outages)) {
        print_line("No shifts.");
        return;
    }
    struct text_table table =
        text_table_new("NAME,TARGET,TYPE,STATE,EXPIRES,LEFT,CONFIRMED,AMOUNT,COMMENT");
    FOR_EACH_OBJECT(shift, shift, session->cluster, KIND_SHIFT)
        add_shift_row(session, shift, &table);
    outages_add_rows(outages, &table);
    text_table_print(&table);
    FOR_EACH_OBJECT(shift, shift, session->cluster, KIND_SHIFT) {
        const char *drain_name = shift_get_pool_drain_name(shift);
        if (drain_name)
            print_line("%s belongs to a pool drain, which renews it: zoneproxy pool status %s",
                       shift->object.key, drain_name);
        shift_print_progress(session, shift);
        shift_print_coverage(session, shift);
        shift_print_connections(session, shift);
    }
}

json_object *shift_list_to_json(struct shift_session *session, json_object *outages) {
    json_object *description = check_allocation(json_object_new_array());
    FOR_EACH_OBJECT(shift, shift, session->cluster, KIND_SHIFT)
        json_object_array_add(description, shift_to_json(session, shift));
    FOR_EACH_ITEM(outage, outages)
        json_object_array_add(description, json_object_get(outage));
    return description;
}

static int list_shifts(struct shift_session *session) {
    AUTO_JSON json_object *outages = outages_list_unpublished(session);
    if (session->json) {
        AUTO_JSON json_object *description = shift_list_to_json(session, outages);
        print_json(description);
    } else {
        shift_print_table(session, outages);
    }
    return EXIT_SUCCESS;
}

static int run_list(const struct arguments *arguments) {
    return shift_session_run(arguments, nullptr, list_shifts);
}

static const struct flag list_flags[] = {LOCAL_FLAGS, CONNECTION_FLAGS};

const struct command shift_list_command = {
    .name = "shift list",
    .summary = "Show the shifts and whether they apply",
    .example = "zoneproxy shift list -o json",
    .flags = &(const struct flag_table)FLAG_TABLE(list_flags),
    .run = run_list,
};
