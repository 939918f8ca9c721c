#include "controller/node_reports.h"

int64_t agent_report_get_connections(const struct agent_report *report, const char *identity) {
    json_object *count = json_object_object_get(report->connections, identity);
    if (!json_object_is_type(count, json_type_int))
        return -1;
    /* Saturates at 32 bits, so that a sum over all nodes cannot overflow. */
    int32_t value = json_object_get_int(count);
    return value < 0 ? -1 : value;
}

const struct shift_connects *agent_report_find_connects(const struct agent_report *report,
                                                        const char *shift_name) {
    FOR_EACH(entry, report->connects)
        if (strings_equal(entry->shift_name, shift_name))
            return &entry->connects;
    return nullptr;
}

const struct selector_match *selector_matches_find(const selector_match_vector *matches,
                                                   const char *selector) {
    FOR_EACH(match, *matches)
        if (strings_equal(match->selector, selector))
            return match;
    return nullptr;
}
