/* pool plan and pool drain. */
#include "cli/pool.h"

#include <stdio.h>

static int check_drain(struct pool_session *session) {
    const char *name = arguments_get_value(session->base.arguments, "name");
    if (name && (!*name || !is_dns_label(name)))
        return POOL_FAIL(
            session, EXIT_USAGE,
            "--name must be 1 to 63 lower-case letters, digits and hyphens, got \"%s\"", name);
    return pool_check_selector(session);
}

static int check_agents(struct pool_session *session, bool should_refuse) {
    json_object *first_step = json_object_array_get_idx(document_get(session->spec, "steps"), 0);
    if (json_object_get_int(first_step) == 100 || shift_describe_missing_controller(&session->base))
        return EXIT_SUCCESS;
    fflush(stdout);
    return shift_check_agent_survey(&session->base, "steps", "--steps 100", should_refuse);
}

static int show_plan(struct pool_session *session) {
    AUTO_JSON json_object *plan = nullptr;
    int status = pool_plan_make(session, &plan);
    if (status != EXIT_SUCCESS)
        return status;
    if (session->base.json)
        print_json(plan);
    else
        pool_plan_print(plan);
    pool_warn_of_missing_controller(session, "a drain does not start");
    check_agents(session, false);
    return plan_has_risk(plan) ? POOL_FAIL(session, EXIT_RISK, "this drain has a risk")
                               : EXIT_SUCCESS;
}

static int refuse_drain(struct pool_session *session, json_object *plan) {
    if (session->base.json)
        print_json(plan);
    else
        pool_plan_print_summary(plan);
    return POOL_FAIL(session, EXIT_RISK,
                     "the drain was not created, because of its risks; --force skips this check");
}

static void print_created_drain(struct pool_session *session, const struct pool_drain *drain,
                                json_object *plan) {
    if (session->base.json) {
        AUTO_JSON json_object *description = pool_describe_drain(session, drain);
        document_set(description, "plan", json_object_get(plan));
        print_json(description);
    } else {
        pool_plan_print_summary(plan);
        print_line("Created the drain %s. To follow it: zoneproxy pool status %s --watch",
                   drain->object.key, drain->object.key);
    }
    pool_warn_of_missing_controller(session, "the drain does not start");
}

static int start_drain(struct pool_session *session) {
    bool is_forced = session->base.options.force;
    AUTO_JSON json_object *plan = nullptr;
    AUTO_FREE char *name = nullptr;
    int status = pool_choose_name(session, &name);
    if (status == EXIT_SUCCESS)
        status = pool_plan_make(session, &plan);
    if (status == EXIT_SUCCESS && !is_forced && pool_plan_prevents_start(plan))
        status = refuse_drain(session, plan);
    if (status == EXIT_SUCCESS)
        status = check_agents(session, !is_forced);
    if (status != EXIT_SUCCESS)
        return status;
    AUTO_JSON json_object *object = pool_build_object(session, name);
    const struct pool_drain *drain;
    status = pool_session_write(session, "POST", nullptr, object, &drain);
    if (status == EXIT_SUCCESS)
        print_created_drain(session, drain, plan);
    return status;
}

static int run_plan(const struct arguments *arguments) {
    return pool_session_run(arguments, pool_check_selector, show_plan);
}

static int run_drain(const struct arguments *arguments) {
    return pool_session_run(arguments, check_drain, start_drain);
}

static const struct flag plan_flags[] = {
    POOL_SELECTOR_FLAG("the nodes of the pool"),
    SPEC_FLAGS(WITH_DEFAULT),
    CONNECTION_FLAGS,
};

static const struct flag drain_flags[] = {
    POOL_SELECTOR_FLAG("the nodes of the pool"),
    {.name = "name",
     .type = FLAG_STRING,
     .offset = NO_EFFECT,
     .operand = "NAME",
     .help = "the drain's name, in place of one derived from the selector"},
    SPEC_FLAGS(WITH_DEFAULT),
    {.name = "force",
     .type = FLAG_BOOL,
     .offset = SHIFT_AT(force),
     .help = "start despite the plan's risks or old agents, and pause at them"},
    CONNECTION_FLAGS,
};

const struct command pool_plan_command = {
    .name = "pool plan",
    .operands = "--selector LABELS",
    .summary = "Show a drain's batches and risks, changing nothing",
    .example = "zoneproxy pool plan --selector pool=blue --batch 20%",
    .flags = &(const struct flag_table)FLAG_TABLE(plan_flags),
    .run = run_plan,
};

const struct command pool_drain_command = {
    .name = "pool drain",
    .operands = "--selector LABELS",
    .summary = "Move a node pool's traffic, then evict its Pods in batches",
    .example = "zoneproxy pool drain --selector pool=blue --batch 20% --surge",
    .flags = &(const struct flag_table)FLAG_TABLE(drain_flags),
    .run = run_drain,
};
