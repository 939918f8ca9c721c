/* pool status. */
#include "cli/pool.h"

#include <stdio.h>

constexpr usec POLL_PERIOD = 500 * MILLISECOND;
constexpr size_t DISPLAYED_NODE_LIMIT = 5;

static char *describe_phase(const struct pool_drain *drain) {
    const struct pool_status *status = &drain->status;
    if (status->phase == PHASE_PAUSED)
        return format_string("Paused, and resumes with %s", pool_phase_names[status->resume_phase]);
    bool is_completing = drain->spec.action == POOL_COMPLETE && drain_is_active(drain);
    return format_string("%s%s", pool_phase_names[status->phase],
                         is_completing ? ", without soak times" : "");
}

/* The status outlasts the shift if the controller is down, and has a step only once every agent has
 * confirmed it. */
static char *describe_traffic(const struct pool_session *session, const struct pool_drain *drain) {
    AUTO_FREE char *shift_name = pool_drain_build_shift_name(drain->object.key);
    const struct shift *shift = pool_session_find_shift(session, shift_name);
    if (drain->status.phase == PHASE_DRAINED)
        return copy_string("no shift needed");
    if (!shift || shift->expires <= session->base.now)
        return copy_string("not shifted");
    unsigned percent = shift_is_partial(shift) ? shift->amount.percent : 100;
    unsigned step_number = 0;
    FOR_EACH(step, drain->spec.steps)
        if (*step <= percent)
            step_number++;
    if (percent != drain->status.traffic_percent)
        return format_string("shifting %u%% (step %u of %u), not confirmed", percent, step_number,
                             drain->spec.steps.count);
    return format_string("%u%% shifted (step %u of %u)", percent, step_number,
                         drain->spec.steps.count);
}

static char *describe_progress(const struct pool_status *status) {
    return format_string("%u of %u nodes drained, %u of %u batches", status->drained_nodes.count,
                         status->total_nodes, status->finished_batches, status->total_batches);
}

static char *describe_batch(const struct pool_status *status) {
    AUTO_FREE char *nodes = strings_abbreviate(&status->batch.nodes, DISPLAYED_NODE_LIMIT);
    return format_string("%u (%s), %u %s left", status->finished_batches + 1, nodes,
                         status->batch.remaining_pods,
                         select_plural(status->batch.remaining_pods, "Pod", "Pods"));
}

static struct time_string format_whole_seconds(usec duration) {
    return duration_to_string(duration > 0 ? round_up_to_seconds(duration) * SECOND : 0);
}

/* Why the status may be outdated, or NULL. */
static const char *describe_staleness(struct pool_session *session,
                                      const struct pool_drain *drain) {
    bool is_current = drain_has_current_status(drain);
    if (is_current && pool_phase_is_final(drain->status.phase))
        return nullptr;
    const char *cause = shift_describe_missing_controller(&session->base);
    return cause || is_current ? cause : "the controller has not seen the last change of the spec";
}

static void print_other_drains(const struct pool_session *session, const struct pool_drain *drain) {
    FOR_EACH_ENTRY(pool_drain, other, &session->drains)
        if (other != drain && !pool_phase_is_final(other->status.phase))
            print_line("Also:      %s (%s) is %s", other->object.key, other->spec.node_selector,
                       pool_phase_names[other->status.phase]);
}

static void print_coverage(struct pool_session *session, const struct pool_drain *drain) {
    AUTO_FREE char *shift_name = pool_drain_build_shift_name(drain->object.key);
    const struct shift *shift = pool_session_find_shift(session, shift_name);
    if (shift)
        shift_print_coverage(&session->base, shift);
}

static void print_status(struct pool_session *session, const struct pool_drain *drain) {
    const struct pool_status *status = &drain->status;
    usec now = session->base.now;
    AUTO_FREE char *phase = describe_phase(drain);
    AUTO_FREE char *traffic = describe_traffic(session, drain);
    AUTO_FREE char *progress = describe_progress(status);
    AUTO_FREE char *batch = describe_batch(status);
    AUTO_FREE char *advice = pool_build_advice(drain);
    print_line("Drain:     %s (%s)", drain->object.key, drain->spec.node_selector);
    print_line("Phase:     %s", phase);
    print_line("Traffic:   %s", traffic);
    if (status->total_nodes)
        print_line("Progress:  %s", progress);
    if (status->batch.nodes.count)
        print_line("Batch:     %s", batch);
    FOR_EACH(surge, status->surges)
        if (!surge->end_time)
            print_line("Surge:     %s, from %d to %d replicas", surge->key, surge->count,
                       surge->count + 1);
    if (status->soak_end > now && status->phase != PHASE_PAUSED)
        print_line("Soak:      ends in %s", format_whole_seconds(status->soak_end - now).text);
    if (drain_is_active(drain) && status->total_nodes)
        print_line("Time left: at least %s%s",
                   format_whole_seconds(pool_drain_estimate_remaining_time(drain, now)).text,
                   status->phase == PHASE_PAUSED ? " after it resumes" : "");
    if (status->blocker_reason)
        print_coloured(
            status->phase == PHASE_PAUSED ? COLOUR_RED : COLOUR_YELLOW, "Blocker:   %s for %s: %s",
            status->blocker_reason,
            format_whole_seconds(status->blocked_since ? now - status->blocked_since : 0).text,
            status->blocker_message);
    if (advice)
        print_line("Next:      %s", advice);
    print_other_drains(session, drain);
    print_coverage(session, drain);
}

/* Holds nothing that changes with time alone. */
static char *summarize_status(const struct pool_session *session, const struct pool_drain *drain) {
    const struct pool_status *status = &drain->status;
    AUTO_FREE char *phase = describe_phase(drain);
    AUTO_FREE char *traffic = describe_traffic(session, drain);
    AUTO_FREE char *progress = describe_progress(status);
    AUTO_FREE char *batch = describe_batch(status);
    byte_vector line = {};
    append_string(&line, "%s: %s; traffic: %s", drain->object.key, phase, traffic);
    if (status->total_nodes)
        append_string(&line, "; %s", progress);
    if (status->batch.nodes.count)
        append_string(&line, "; batch %s", batch);
    if (status->soak_end && status->phase != PHASE_PAUSED)
        append_string(&line, "; soaks until %s", timestamp_to_string(status->soak_end).text);
    if (status->blocker_reason)
        append_string(&line, "; %s (%s)", status->blocker_reason, status->blocker_message);
    return line.items;
}

static void print_change(struct pool_session *session, const struct pool_drain *drain,
                         const char *summary) {
    if (session->base.json) {
        AUTO_JSON json_object *description = pool_describe_drain(session, drain);
        print_json_line(description);
        return;
    }
    usec now = session->base.now;
    usec remaining = pool_drain_estimate_remaining_time(drain, now);
    AUTO_FREE char *suffix =
        remaining && drain->status.total_nodes
            ? format_string("; at least %s left", format_whole_seconds(remaining).text)
            : copy_string("");
    print_line("%s %s%s", timestamp_to_string(now).text, summary, suffix);
}

/* What --watch has printed, so that it prints only changes. */
struct watch_state {
    char *summary, *coverage;
    struct log_filter warnings;
};

static void release_watch_state(struct watch_state *state) {
    free(state->summary);
    free(state->coverage);
}

static void report_changes(struct pool_session *session, const struct pool_drain *drain,
                           struct watch_state *state) {
    AUTO_FREE char *summary = summarize_status(session, drain);
    if (!strings_equal(summary, state->summary))
        print_change(session, drain, summary);
    replace_string(&state->summary, TAKE(summary));
    AUTO_FREE char *shift_name = pool_drain_build_shift_name(drain->object.key);
    const struct shift *shift = pool_session_find_shift(session, shift_name);
    json_object *uncovered = shift ? shift_get_status_field(shift, "uncoveredServices") : nullptr;
    if (uncovered && !session->base.json &&
        !strings_equal(document_to_json(uncovered), state->coverage)) {
        print_coverage(session, drain);
        replace_string(&state->coverage, copy_string(document_to_json(uncovered)));
    }
    fflush(stdout);
    const char *cause = describe_staleness(session, drain);
    if (cause)
        log_once(&state->warnings, LOG_WARNING, "this status may be outdated: %s", cause);
    else
        log_filter_reset(&state->warnings);
}

static bool has_ended(const struct pool_drain *drain) {
    return drain->status.phase == PHASE_ROLLED_BACK ||
           (drain->status.phase == PHASE_DRAINED && !pool_drain_is_cancelled(drain));
}

static int watch_drain(struct pool_session *session, const struct pool_drain *drain) {
    AUTO_FREE char *name = copy_string(drain->object.key);
    AUTO(release_watch_state) struct watch_state state = {};
    for (;;) {
        report_changes(session, drain, &state);
        if (has_ended(drain) || ferror(stdout))
            return EXIT_SUCCESS;
        /* Right after a resume, the status still says Paused. */
        AUTO_FREE char *advice = pool_build_advice(drain);
        if (drain->status.phase == PHASE_PAUSED && advice)
            return POOL_FAIL(session, EXIT_INCOMPLETE, "%s is paused; next: %s", name, advice);
        shift_session_sleep(POLL_PERIOD);
        while (pool_session_refresh(session) != EXIT_SUCCESS) {
            log_once(&state.warnings, LOG_WARNING, "%s; retrying", session->base.error.message);
            shift_session_sleep(POLL_PERIOD);
        }
        drain = object_table_find(&session->drains, name);
        if (!drain)
            return POOL_FAIL(session, EXIT_FAILURE, "the drain %s has been deleted", name);
    }
}

static int show_status(struct pool_session *session) {
    const struct pool_drain *drain;
    int status = pool_session_select_drain(session, false, &drain);
    if (status != EXIT_SUCCESS)
        return status;
    if (session->base.options.watch)
        return watch_drain(session, drain);
    if (session->base.json) {
        AUTO_JSON json_object *description = pool_describe_drain(session, drain);
        print_json(description);
    } else {
        print_status(session, drain);
    }
    fflush(stdout);
    const char *cause = describe_staleness(session, drain);
    if (cause)
        log_warning("this status may be outdated: %s", cause);
    return EXIT_SUCCESS;
}

static int run_status(const struct arguments *arguments) {
    return pool_session_run(arguments, pool_check_drain_reference, show_status);
}

static const struct flag status_flags[] = {
    POOL_SELECTOR_FLAG("the drain with this selector"),
    {.name = "watch",
     .type = FLAG_BOOL,
     .offset = SHIFT_AT(watch),
     .help = "print a line for each change, until the drain ends or pauses",
     .letter = 'w'},
    CONNECTION_FLAGS,
};

const struct command pool_status_command = {
    .name = "pool status",
    .operands = "[NAME]",
    .operand_limit = 1,
    .summary = "Show a drain's phase, progress, time left and blocker",
    .example = "zoneproxy pool status --watch",
    .flags = &(const struct flag_table)FLAG_TABLE(status_flags),
    .run = run_status,
};
