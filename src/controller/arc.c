#include "controller/arc.h"

#include "base/document.h"

constexpr double MAX_EXPIRY_SECONDS = 1e11;
constexpr size_t COMMENT_LIMIT = 800;

void arc_shifts_release(arc_shift_vector *shifts) {
    FOR_EACH(shift, *shifts) {
        free(shift->zone_id);
        free(shift->comment);
    }
    RELEASE(*shifts);
}

/* A zone ID becomes part of an object's name. */
static void add_zone(arc_shift_vector *shifts, const char *zone_id, enum shift_type type,
                     usec expires, const char *comment) {
    if (string_is_empty(zone_id) || !is_dns_label(zone_id))
        return;
    FOR_EACH(existing, *shifts)
        if (strings_equal(existing->zone_id, zone_id))
            return;
    AUTO_FREE char *printable = escape_unprintable(string_or_default(comment, ""));
    if (strlen(printable) > COMMENT_LIMIT)
        printable[0] = '\0';
    PUSH(*shifts, (struct arc_shift){.zone_id = copy_string(zone_id),
                                     .comment = copy_string(printable),
                                     .type = type,
                                     .expires = expires});
}

static bool is_zero_weight(json_object *weight) {
    return (json_object_is_type(weight, json_type_double) ||
            json_object_is_type(weight, json_type_int)) &&
           json_object_get_double(weight) == 0;
}

/* For an unknown appliedStatus, the zone's weight decides. */
static bool is_applied(json_object *entry, json_object *weights) {
    const char *status = document_get_string(entry, "appliedStatus");
    if (strings_equal(status, "APPLIED"))
        return true;
    if (strings_equal(status, "NOT_APPLIED"))
        return false;
    const char *zone_id = string_or_default(document_get_string(entry, "awayFrom"), "");
    return is_zero_weight(json_object_object_get(weights, zone_id));
}

/* An unknown shiftType is an autoshift, so that a manual shift overrides it. */
static enum shift_type parse_shift_type(const char *name) {
    if (string_is_empty(name) || strings_equal(name, "ZONAL_SHIFT"))
        return SHIFT_MANUAL;
    return strings_equal(name, "PRACTICE_RUN") || strings_equal(name, "FIS_EXPERIMENT")
               ? SHIFT_PRACTICE
               : SHIFT_AUTOSHIFT;
}

int arc_decode_reply(const char *bytes, size_t size, arc_shift_vector *shifts,
                     struct error *error) {
    AUTO_JSON json_object *reply = json_parse_mapping(bytes, size);
    json_object *weights = document_get(reply, "appliedWeights");
    if (!json_object_is_type(weights, json_type_object) ||
        !json_object_is_type(document_get(reply, "zonalShifts"), json_type_array))
        return FAIL(error, "the reply lacks appliedWeights or zonalShifts");
    arc_shifts_release(shifts);
    FOR_EACH_ITEM(entry, document_get(reply, "zonalShifts")) {
        double seconds = document_get_decimal(entry, "expiryTime");
        if (is_applied(entry, weights))
            add_zone(shifts, document_get_string(entry, "awayFrom"),
                     parse_shift_type(document_get_string(entry, "shiftType")),
                     seconds >= 1 && seconds < MAX_EXPIRY_SECONDS ? (usec)seconds * SECOND : 0,
                     document_get_string(entry, "comment"));
    }
    FOR_EACH_ITEM(entry, document_get(reply, "autoshifts"))
        if (is_applied(entry, weights))
            add_zone(shifts, document_get_string(entry, "awayFrom"), SHIFT_AUTOSHIFT, 0,
                     "autoshift");
    json_object_object_foreach(weights, zone_id, weight)
        if (is_zero_weight(weight))
            add_zone(shifts, zone_id, SHIFT_AUTOSHIFT, 0, "weight 0");
    return 0;
}
