/* Polls the status of shifts, for --wait and for the short waits of `start` and `cancel`. */
#include "cli/shift.h"

#include "controller/conditions.h"

#include <stdio.h>

constexpr usec POLL_PERIOD = 250 * MILLISECOND;
constexpr usec DEFAULT_TIMEOUT = 5 * MINUTE; /* in addition to the shift's drain */

enum wait_state { WAIT_PENDING, WAIT_SUCCEEDED, WAIT_FAILED };

int shift_check_wait_flags(struct shift_session *session) {
    if (shift_has_flag(session, "timeout") && !session->options.wait)
        return SHIFT_FAIL(session, EXIT_USAGE, "--timeout requires --wait");
    if (shift_has_flag(session, "timeout") && !session->options.timeout)
        return SHIFT_FAIL(session, EXIT_USAGE, "--timeout must be greater than 0");
    if (session->options.wait && session->options.local)
        return SHIFT_FAIL(session, EXIT_USAGE,
                          "--wait reads the controller's status, so it does not go with --local");
    return EXIT_SUCCESS;
}

static bool all_shifts_match(const struct shift_session *session, const string_vector *names,
                             shift_predicate *predicate) {
    FOR_EACH(name, *names) {
        const struct shift *shift = cluster_find(session->cluster, KIND_SHIFT, *name);
        if (shift && !predicate(shift))
            return false;
    }
    return true;
}

void shift_wait_until(struct shift_session *session, const string_vector *names,
                      shift_predicate *predicate, usec timeout) {
    usec deadline = get_monotonic_time() + timeout;
    while (!all_shifts_match(session, names, predicate) && get_monotonic_time() < deadline) {
        shift_session_sleep(POLL_PERIOD);
        shift_session_refresh(session);
    }
}

static bool is_draining(const struct shift *shift) {
    return shift_has_drain(shift) && !shift_is_partial(shift);
}

/* Outranked is not among these: the session computes the precedence from newer data. */
static bool is_permanent_reason(const struct shift *shift, const char *reason) {
    if (strings_equal(reason, "OtherProxy"))
        return !strings_equal(document_get_string(shift->status, "slices.marking"), "Effective");
    static const char *const reasons[] = {"NoMatchingNodes", "InvalidSelector",
                                          "SlicePolicyMissing", "SlicesForbidden",
                                          REASON_OUTDATED_AGENTS};
    FOR_EACH_IN(permanent, reasons, COUNT_OF(reasons))
        if (strings_equal(*permanent, reason))
            return true;
    return false;
}

/* Sets `*detail` to what is missing, unless the result is WAIT_SUCCEEDED. */
static enum wait_state evaluate_shift(struct shift_session *session, const struct shift *shift,
                                      char **detail) {
    enum shift_state state = shift_get_state(&session->active_shifts, shift, session->now);
    if (state != SHIFT_APPLIED) {
        *detail = format_string("its state is %s", shift_state_to_string(state));
        return WAIT_FAILED;
    }
    if (!shift_may_trust_status(session)) {
        *detail = format_string("%s to confirm it", shift_describe_missing_controller(session));
        return shift_get_controller_presence(session) == PRESENCE_ABSENT ? WAIT_FAILED
                                                                         : WAIT_PENDING;
    }
    if (!shift_get_status_field(shift, "state") &&
        shift_get_controller_presence(session) == PRESENCE_UNKNOWN) {
        *detail = copy_string(shift_describe_missing_controller(session));
        return WAIT_PENDING;
    }
    if (!shift_is_condition_true(shift, "Applied")) {
        *detail = shift_describe_condition(shift, "Applied");
        const char *reason = shift_get_condition_reason(shift, "Applied");
        return is_permanent_reason(shift, reason) || shift_has_legacy_status(shift) ? WAIT_FAILED
                                                                                    : WAIT_PENDING;
    }
    if (is_draining(shift) && !shift_is_condition_true(shift, "Drained")) {
        AUTO_FREE char *reason = shift_describe_condition(shift, "Drained");
        *detail = format_string("applied, but not drained: %s", reason);
        return strings_equal(shift_get_condition_reason(shift, "Drained"), "OtherProxy")
                   ? WAIT_FAILED
                   : WAIT_PENDING;
    }
    return WAIT_SUCCEEDED;
}

/* With JSON output, stdout holds only the final document. */
static void print_wait_progress(const struct shift_session *session, const char *name,
                                const char *text) {
    if (session->json)
        log_info("%s: %s", name, text);
    else
        print_line("%s: %s", name, text);
    fflush(stdout);
}

static const char *describe_outcome(const struct shift_session *session,
                                    const struct shift *shift) {
    if (shift->expires <= session->now)
        return "the shift has ended";
    if (!shifts_find(&session->active_shifts, shift->object.key))
        return "the shift itself stays active, and takes effect once no other shift overrides it";
    return "the shift itself stays active";
}

static int wait_for_shift(struct shift_session *session, const char *name, usec started_at) {
    AUTO_FREE char *printed_detail = nullptr;
    int64_t previous_pending_count = 0;
    /* After a failed refresh, the session's copy is too old to decide on. */
    for (bool is_current = true;; is_current = shift_session_refresh(session) == EXIT_SUCCESS) {
        const struct shift *shift = cluster_find(session->cluster, KIND_SHIFT, name);
        if (!shift)
            return SHIFT_FAIL(session, EXIT_FAILURE, "%s was cancelled during the wait", name);
        AUTO_FREE char *detail = is_current ? nullptr : copy_string(session->error.message);
        enum wait_state state = is_current ? evaluate_shift(session, shift, &detail) : WAIT_PENDING;
        if (state == WAIT_SUCCEEDED) {
            print_wait_progress(session, name,
                                is_draining(shift) ? "applied and drained." : "applied.");
            return EXIT_SUCCESS;
        }
        if (state == WAIT_FAILED)
            return SHIFT_FAIL(session,
                              shift->expires > session->now ? EXIT_INCOMPLETE : EXIT_FAILURE,
                              "stopped waiting for %s: %.500s; %s", name, detail,
                              describe_outcome(session, shift));
        /* Thousands of slices take longer than the default timeout, so their progress restarts it.
         */
        int64_t pending_count = document_get_number(shift->status, "slices.pending");
        if (!session->options.timeout && pending_count < previous_pending_count)
            started_at = get_monotonic_time();
        previous_pending_count = pending_count;
        usec timeout = session->options.timeout;
        if (!timeout)
            timeout = DEFAULT_TIMEOUT +
                      (shift->drain == NEVER || shift_is_partial(shift) ? 0 : shift->drain);
        if (get_monotonic_time() - started_at >= timeout)
            return SHIFT_FAIL(
                session, EXIT_WAIT_TIMEOUT, "timed out after %s waiting for %s: %.500s; %s",
                duration_to_string(timeout).text, name, detail, describe_outcome(session, shift));
        if (!printed_detail)
            print_wait_progress(session, name,
                                "waiting; if this is interrupted, the shift stays active.");
        if (!strings_equal(detail, printed_detail)) {
            print_wait_progress(session, name, detail);
            replace_string(&printed_detail, TAKE(detail));
        }
        shift_session_sleep(POLL_PERIOD);
    }
}

int shift_wait_until_applied(struct shift_session *session, const string_vector *names) {
    usec started_at = get_monotonic_time();
    int status = EXIT_SUCCESS;
    FOR_EACH(name, *names)
        if (status == EXIT_SUCCESS)
            status = wait_for_shift(session, *name, started_at);
    return status;
}
