#include "marking/coverage.h"

const char *marking_state_to_string(enum marking_state state) {
    static const char *const names[] = {[MARKING_STARTING] = "Starting",
                                        [MARKING_EFFECTIVE] = "Effective",
                                        [MARKING_DISABLED] = "Disabled",
                                        [MARKING_NO_POLICY] = "PolicyMissing",
                                        [MARKING_FORBIDDEN] = "Forbidden"};
    return names[state];
}

bool marking_report_has_pending(const struct marking_report *report) {
    FOR_EACH(coverage, report->coverages)
        if (coverage->pending_slices)
            return true;
    return false;
}
