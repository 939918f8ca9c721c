/* The command lines of status, explain and events. Each asks this node's agent, or the cluster. */
#include "cli/agent_query.h"
#include "cli/cluster_queries.h"

#define COMMON_FLAGS RUNTIME_DIRECTORY_FLAG(struct shift_options), CONNECTION_FLAGS
#define CLUSTER_FLAG                                                                               \
    {.name = "cluster",                                                                            \
     .type = FLAG_BOOL,                                                                            \
     .offset = NO_EFFECT,                                                                          \
     .help = "for the whole cluster, from the API server"}

static const struct flag status_flags[] = {
    CLUSTER_FLAG,
    {.name = "watch",
     .type = FLAG_BOOL,
     .offset = NO_EFFECT,
     .help = "refresh every second",
     .letter = 'w'},
    COMMON_FLAGS,
};
static const struct flag explain_flags[] = {
    {.name = "node",
     .type = FLAG_STRING,
     .offset = NO_EFFECT,
     .operand = "NAME",
     .help = "for this node, from the API server"},
    COMMON_FLAGS,
};
static const struct flag events_flags[] = {
    CLUSTER_FLAG,
    DURATION_FLAG("since", "only events at most this old (default 1h with --cluster)"),
    COMMON_FLAGS,
};

typedef int inspection_runner(struct inspect_options *inspection);

struct inspection_forms {
    inspection_runner *run_local, *run_remote;
    const char *remote_flag; /* selects `run_remote` */
};

static bool is_flag_true(const struct arguments *arguments, const char *name) {
    const char *text = arguments_get_value(arguments, name);
    bool value = false;
    return text && boolean_parse(text, &value) == 0 && value;
}

static bool is_remote(const struct inspect_options *inspection, const struct arguments *arguments) {
    return is_kubectl_plugin() || inspection->node_name || is_flag_true(arguments, "cluster");
}

static int parse_inspection(const struct arguments *arguments, const char *remote_flag,
                            struct inspect_options *inspection, struct error *error) {
    *inspection = (struct inspect_options){
        .target = arguments->operands.count ? arguments->operands.items[0] : nullptr,
        .node_name = arguments_get_value(arguments, "node"),
        .style.watches = is_flag_true(arguments, "watch")};
    if (flags_assign(arguments, &inspection->options, error) < 0 ||
        output_parse_format(inspection->options.output, &inspection->style.is_json, error) < 0)
        return -EINVAL;
    const char *since = arguments_get_value(arguments, "since");
    if (since &&
        (duration_parse_with_days(since, &inspection->since) < 0 || inspection->since <= 0))
        return FAIL(error, "--since must be a duration above 0, such as 30m or 2d, got \"%s\"",
                    since);
    if (!is_remote(inspection, arguments) &&
        (inspection->options.kubeconfig || inspection->options.context))
        return FAIL(error, "--kubeconfig and --context need --%s", remote_flag);
    return 0;
}

static int run_inspection(const struct arguments *arguments, struct inspection_forms forms) {
    struct inspect_options inspection;
    struct error error;
    int status;
    if (parse_inspection(arguments, forms.remote_flag, &inspection, &error) < 0)
        status = report_command_failure(EXIT_USAGE, &error);
    else if (is_remote(&inspection, arguments))
        status = forms.run_remote(&inspection);
    else
        status = forms.run_local(&inspection);
    flags_release(arguments->table, &inspection.options);
    return status;
}

static int run_status(const struct arguments *arguments) {
    return run_inspection(arguments, (struct inspection_forms){.run_local = show_agent_status,
                                                               .run_remote = show_cluster_status,
                                                               .remote_flag = "cluster"});
}

static int run_explain(const struct arguments *arguments) {
    if (!arguments->operands.count) {
        log_error("name a Service, as NAMESPACE/NAME or ADDRESS:PORT");
        return EXIT_USAGE;
    }
    const char *node_name = arguments_get_value(arguments, "node");
    if (string_is_empty(node_name) && (node_name || is_kubectl_plugin())) {
        log_error("name a node with --node NAME, because each node routes for itself");
        return EXIT_USAGE;
    }
    return run_inspection(arguments, (struct inspection_forms){.run_local = show_agent_explanation,
                                                               .run_remote = show_node_explanation,
                                                               .remote_flag = "node"});
}

static int run_events(const struct arguments *arguments) {
    return run_inspection(arguments, (struct inspection_forms){.run_local = show_agent_events,
                                                               .run_remote = show_cluster_events,
                                                               .remote_flag = "cluster"});
}

const struct command status_command = {
    .name = "status",
    .summary = "Show shifts, dead nodes and ejections, of this node or the cluster",
    .example = "zoneproxy status --watch",
    .flags = &(const struct flag_table)FLAG_TABLE(status_flags),
    .run = run_status,
    .has_cluster_form = true,
};

const struct command explain_command = {
    .name = "explain",
    .operands = "NAMESPACE/NAME|ADDRESS:PORT",
    .operand_limit = 1,
    .summary = "Show why each endpoint of a Service is in use or not",
    .example = "zoneproxy explain kube-system/kube-dns",
    .flags = &(const struct flag_table)FLAG_TABLE(explain_flags),
    .run = run_explain,
    .has_cluster_form = true,
};

const struct command events_command = {
    .name = "events",
    .summary = "Show shifts and health changes in order, of this node or the cluster",
    .example = "zoneproxy events -o json",
    .flags = &(const struct flag_table)FLAG_TABLE(events_flags),
    .run = run_events,
    .has_cluster_form = true,
};
