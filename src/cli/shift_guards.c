/* The checks that `start` and `extend` make before they write, and that --force skips. */
#include "cli/outages.h"
#include "cli/shift.h"

struct shift *shift_find_by_zone(const struct shift_session *session, const char *zone,
                                 enum shift_type type, enum extent_filter filter) {
    FOR_EACH_OBJECT(shift, shift, session->cluster, KIND_SHIFT)
        if (shift->zone && shift->expires > session->now && shift->type == type &&
            shift_is_partial(shift) == (filter == ONLY_PARTIAL) &&
            strings_equal(shift->zone->name, zone))
            return shift;
    return nullptr;
}

static bool moves_all_connections(struct shift_amount amount) {
    return amount.extent == EXTENT_FULL ||
           (amount.extent == EXTENT_MAX_SHARE && amount.percent == 0);
}

int shift_check_second_zone(struct shift_session *session, const char *zone, enum shift_type type) {
    if (session->options.force || !moves_all_connections(session->options.amount))
        return EXIT_SUCCESS;
    FOR_EACH_OBJECT(shift, shift, session->cluster, KIND_SHIFT)
        if (shift->zone && shift->expires > session->now && shift->type <= type &&
            moves_all_connections(shift->amount) && !strings_equal(shift->zone->name, zone))
            return SHIFT_FAIL(
                session, EXIT_FAILURE,
                "zone %s is already shifted; cancel that first, or pass --force to shift two zones",
                shift->zone->name);
    return EXIT_SUCCESS;
}

int shift_check_practice_risk(struct shift_session *session, json_object *object,
                              struct shift *replaced, json_object **plan) {
    int status = plan_make_proposed(session, object, replaced, plan);
    if (status != EXIT_SUCCESS || !plan_has_risk(*plan))
        return status;
    if (session->json)
        print_json(*plan);
    else
        plan_print_summary(*plan);
    return SHIFT_FAIL(session, EXIT_RISK, "the practice run was not %s, because it has a risk",
                      replaced ? "changed" : "started");
}

static int check_practice_change(struct shift_session *session, struct shift *shift) {
    AUTO_JSON json_object *object = check_allocation(json_object_new_object());
    AUTO_JSON json_object *plan = nullptr;
    if (shift->zone) {
        document_set_string(object, "spec.zone", shift->zone->name);
    } else {
        AUTO(strings_release) string_vector names = {};
        shift_node_names(shift, &names);
        if (!names.count) /* its selector matches nothing */
            return EXIT_SUCCESS;
        document_set(object, "spec.nodes", document_from_strings(&names));
    }
    document_set_string(object, "spec.type", shift_type_to_string(shift->type));
    document_set_string(object, "spec.expiresAt",
                        timestamp_to_string(shift->expires + SECOND).text);
    shift_set_amount_fields(session, object, false);
    if (!shift_has_amount_flag(session))
        shift_set_amount(object, shift->amount);
    int status = outages_check_practice(session, "changed");
    return status == EXIT_SUCCESS ? shift_check_practice_risk(session, object, shift, &plan)
                                  : status;
}

/* Amounts of different extents are not comparable, so a switch counts as an increase. */
static bool may_increase_amount(struct shift_amount before, struct shift_amount after) {
    if (before.extent == EXTENT_FULL)
        return false;
    if (before.extent != after.extent)
        return true;
    return after.extent == EXTENT_PERCENT ? after.percent > before.percent
                                          : after.percent < before.percent;
}

int shift_check_amount_change(struct shift_session *session, struct shift *shift) {
    struct shift_amount amount = session->options.amount;
    if (session->options.force)
        return EXIT_SUCCESS;
    if (amount.extent != EXTENT_FULL && !string_is_empty(shift->source))
        return SHIFT_FAIL(session, EXIT_FAILURE,
                          "the controller has created %s (source: %s); name another shift, or pass "
                          "--force to make this one partial",
                          shift->object.key, shift->source);
    bool is_increase = shift_has_amount_flag(session) && may_increase_amount(shift->amount, amount);
    int status = is_increase && shift->zone
                     ? shift_check_second_zone(session, shift->zone->name, shift->type)
                     : EXIT_SUCCESS;
    if (status == EXIT_SUCCESS && shift->type == SHIFT_PRACTICE &&
        (is_increase || shift_has_flag(session, "min-remaining")))
        status = check_practice_change(session, shift);
    return status;
}
