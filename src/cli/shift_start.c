/* shift plan and shift start. */
#include "cli/outages.h"
#include "cli/shift.h"

#include <stdio.h>

/* How long `start` waits for the controller's first count of connections. */
constexpr usec COUNT_TIMEOUT = 2 * SECOND;

#define TARGET_FLAGS                                                                               \
    {.name = "nodes",                                                                              \
     .type = FLAG_LIST,                                                                            \
     .offset = SHIFT_AT(nodes),                                                                    \
     .operand = "A,B",                                                                             \
     .help = "these nodes instead of a zone"},                                                     \
        {.name = "selector",                                                                       \
         .type = FLAG_STRING,                                                                      \
         .offset = SHIFT_AT(selector),                                                             \
         .operand = "LABELS",                                                                      \
         .help = "the nodes that match",                                                           \
         .letter = 'l'},                                                                           \
        {.name = "type",                                                                           \
         .type = FLAG_STRING,                                                                      \
         .offset = SHIFT_AT(type),                                                                 \
         .operand = "TYPE",                                                                        \
         .help = "manual, autoshift, or practice, which refuses on a risk",                        \
         .default_value = "manual"},                                                               \
        MIN_REMAINING_FLAG

static const struct flag plan_flags[] = {
    TARGET_FLAGS,
    AMOUNT_FLAGS,
    DURATION_FLAG("for", nullptr),
    {.name = "force",
     .type = FLAG_BOOL,
     .offset = SHIFT_AT(force),
     .help = "allow an unknown zone or node"},
    CONNECTION_FLAGS,
};

static const struct flag start_flags[] = {
    DURATION_FLAG("for", "how long, from 1s to 3d"),
    TARGET_FLAGS,
    AMOUNT_FLAGS,
    {.name = "comment",
     .type = FLAG_STRING,
     .offset = SHIFT_AT(comment),
     .operand = "TEXT",
     .help = "the reason for the shift"},
    DRAIN_FLAGS,
    DURATION_FLAG("return", "ramp traffic back up over this"),
    {.name = "cordon",
     .type = FLAG_BOOL,
     .offset = SHIFT_AT(cordon),
     .help = "have the controller cordon the nodes meanwhile"},
    {.name = "force",
     .type = FLAG_BOOL,
     .offset = SHIFT_AT(force),
     .help = "allow an unknown target, a second zone, old agents or a practice run with a risk"},
    WAIT_FLAGS,
    LOCAL_FLAGS,
    CONNECTION_FLAGS,
};

static enum shift_type get_requested_type(const struct shift_session *session) {
    enum shift_type type = SHIFT_MANUAL;
    shift_type_parse(session->options.type, &type);
    return type;
}

/* The shift that `start` would refuse to repeat, and that `extend` would change. Or NULL. A partial
 * shift never blocks a full one, except among practice runs, of which only the oldest applies. */
static struct shift *find_existing_shift(const struct shift_session *session) {
    enum shift_type type = get_requested_type(session);
    struct shift *partial_shift = shift_find_by_zone(session, session->operand, type, ONLY_PARTIAL);
    if (partial_shift && (session->options.amount.extent != EXTENT_FULL || type == SHIFT_PRACTICE))
        return partial_shift;
    return shift_find_by_zone(session, session->operand, type, ONLY_FULL);
}

static int show_plan(struct shift_session *session) {
    AUTO_JSON json_object *object = check_allocation(json_object_new_object());
    AUTO_JSON json_object *plan = nullptr;
    int status = shift_build(session, object);
    if (status == EXIT_SUCCESS)
        status = plan_make_proposed(session, object, find_existing_shift(session), &plan);
    if (status != EXIT_SUCCESS)
        return status;
    if (session->json)
        print_json(plan);
    else
        plan_print(plan);
    return plan_has_risk(plan) ? SHIFT_FAIL(session, EXIT_RISK, "this shift has a risk")
                               : EXIT_SUCCESS;
}

static int check_other_shifts(struct shift_session *session, enum shift_type type) {
    const struct shift *existing = find_existing_shift(session);
    if (!existing)
        return shift_check_second_zone(session, session->operand, type);
    bool is_partial = shift_is_partial(existing);
    return SHIFT_FAIL(session, EXIT_FAILURE,
                      "zone %s is already %sshifted until %s; use zoneproxy shift extend%s",
                      session->operand, is_partial ? "partially " : "",
                      timestamp_to_string(existing->expires).text,
                      is_partial ? ", with --percent 100 for a full shift" : "");
}

static bool has_connection_count(const struct shift *shift) {
    return shift_get_status_field(shift, "remainingConnections") != nullptr;
}

/* The shift is already active, so a plan that fails is only a warning. */
static void print_started_shift(struct shift_session *session, const struct shift *shift,
                                json_object **plan) {
    AUTO_FREE char *effect = shift_describe_effect(shift);
    if (!session->json)
        print_line("Started %s: %s until %s%s.", shift->object.key, effect,
                   timestamp_to_string(shift->expires).text,
                   session->options.local ? ", on this node alone" : "");
    fflush(stdout);
    shift_warn_of_missing_controller(session, shift);
    if (!*plan && !session->options.local && plan_make(session, shift, plan) != EXIT_SUCCESS)
        log_warning("cannot compute the shift's effect on Services: %s", session->error.message);
    if (*plan && !session->json)
        plan_print_summary(*plan);
    fflush(stdout);
}

static int wait_for_started_shift(struct shift_session *session, const char *name) {
    AUTO(strings_release) string_vector names = {};
    PUSH(names, copy_string(name));
    if (session->options.wait)
        return shift_wait_until_applied(session, &names);
    if (!session->json && session->options.amount.extent == EXTENT_FULL &&
        shift_get_controller_presence(session) == PRESENCE_RUNNING)
        shift_wait_until(session, &names, has_connection_count, COUNT_TIMEOUT);
    return EXIT_SUCCESS;
}

/* `created` is the API server's reply to `sent`. */
static int report_started_shift(struct shift_session *session, json_object *sent,
                                json_object *created, json_object **plan) {
    const struct shift *shift;
    if (shift_session_add(session, created, &shift) != EXIT_SUCCESS)
        return EXIT_FAILURE;
    print_started_shift(session, shift, plan);
    shift_session_select_active(session);
    const char *name = document_get_string(created, "metadata.name");
    int status = shift_check_stored_fields(session, sent, created);
    if (status == EXIT_SUCCESS)
        status = wait_for_started_shift(session, name);
    shift = cluster_find(session->cluster, KIND_SHIFT, name);
    if (!shift) /* cancelled during the wait */
        return status;
    if (session->json) {
        AUTO_JSON json_object *description = shift_to_json(session, shift);
        if (*plan)
            document_set(description, "plan", json_object_get(*plan));
        print_json(description);
    } else {
        shift_print_coverage(session, shift);
        shift_print_connections(session, shift);
    }
    return status;
}

static int start_shift(struct shift_session *session) {
    enum shift_type type = get_requested_type(session);
    AUTO_JSON json_object *object = check_allocation(json_object_new_object());
    AUTO_JSON json_object *created = nullptr;
    AUTO_JSON json_object *plan = nullptr;
    int status = shift_build(session, object);
    if (status == EXIT_SUCCESS && type == SHIFT_PRACTICE && !session->options.force)
        status = outages_check_practice(session, "started");
    if (status == EXIT_SUCCESS && !string_is_empty(session->operand))
        status = check_other_shifts(session, type);
    if (status == EXIT_SUCCESS && type == SHIFT_PRACTICE && !session->options.force)
        status = shift_check_practice_risk(session, object, nullptr, &plan);
    if (status == EXIT_SUCCESS)
        status = shift_check_amount_support(session, "POST", nullptr, object);
    if (status == EXIT_SUCCESS)
        status = shift_check_agent_versions(session, !session->options.force);
    if (status != EXIT_SUCCESS)
        return status;
    document_set_string(object, "spec.expiresAt",
                        timestamp_to_string(shift_compute_expiry(session)).text);
    status = shift_session_write(session, "POST", nullptr, object, &created);
    return status == EXIT_SUCCESS ? report_started_shift(session, object, created, &plan) : status;
}

static int check_plan(struct shift_session *session) {
    if (!shift_has_flag(session, "for"))
        session->options.duration = HOUR;
    return shift_check_target(session);
}

static int check_start(struct shift_session *session) {
    int status = shift_check_target(session);
    if (status == EXIT_SUCCESS)
        status = shift_check_duration(session);
    return status == EXIT_SUCCESS ? shift_check_wait_flags(session) : status;
}

static int run_plan(const struct arguments *arguments) {
    return shift_session_run(arguments, check_plan, show_plan);
}

static int run_start(const struct arguments *arguments) {
    return shift_session_run(arguments, check_start, start_shift);
}

const struct command shift_plan_command = {
    .name = "shift plan",
    .operands = "ZONE",
    .operand_limit = 1,
    .summary = "Show what a shift would do, changing nothing",
    .example = "zoneproxy shift plan --selector pool=blue",
    .flags = &(const struct flag_table)FLAG_TABLE(plan_flags),
    .run = run_plan,
};

const struct command shift_start_command = {
    .name = "shift start",
    .operands = "ZONE --for TIME",
    .operand_limit = 1,
    .summary = "Take Service traffic off a zone or some nodes",
    .example = "zoneproxy shift start us-east-1b --for 30m --comment 'packet loss'",
    .flags = &(const struct flag_table)FLAG_TABLE(start_flags),
    .run = run_start,
};
